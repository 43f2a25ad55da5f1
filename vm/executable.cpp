#include "weft/executable.h"

#include "vm/base/text.h"
#include "vm/bytecode/disassembler.h"
#include "vm/image.h"

namespace weft {

Executable Executable::load(const std::string& path) {
  SharedBytes file = InputFile(path).map();
  try {
    return vm::Image::open(std::move(file));
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

bool Executable::is_executable_file(const std::string& path) {
  InputFile file(path);
  return file.size() > 0 && file.read_text(bytecode::kMagic.size()) == bytecode::kMagic;
}

void Executable::save(const std::string& path) const { StagedFile(path, {image_->bytes()}).commit(); }

const std::vector<Signature>& Executable::functions() const { return image_->signatures(); }

const Signature& Executable::function(std::string_view name) const {
  for (const Signature& signature : functions()) {
    if (signature.name == (name.empty() ? "main" : name)) return signature;
  }
  if (name.empty() && functions().size() == 1) return functions()[0];
  if (functions().empty()) fail("there is no public function");
  fail("there is no public function named {}; choose one with --function: {}", name.empty() ? "main" : name,
       join_each(functions(), [](const Signature& signature) { return signature.name; }));
}

std::string Executable::disassemble() const { return bytecode::disassemble(image_->tables()); }

}  // namespace weft
