#include "weft/executable.h"

#include "vm/base/host_cpu.h"
#include "vm/base/text.h"
#include "vm/bytecode/container.h"
#include "vm/bytecode/disassembler.h"
#include "vm/image.h"

namespace weft {

Executable Executable::load(const std::string& path) {
  // A copy survives the file's being written over, which a mapping does not.
  constexpr size_t kLargestCopiedBytes = 16 << 20;
  SharedBytes file = InputFile(path).map();
  try {
    return file.bytes.size() <= kLargestCopiedBytes ? from_bytes(file.bytes) : vm::Image::open(std::move(file));
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

Executable Executable::from_bytes(std::string_view bytes) {
  constexpr std::align_val_t kAlignment{4096};
  std::shared_ptr<char> copy(static_cast<char*>(::operator new(bytes.size(), kAlignment)),
                             [](char* memory) { ::operator delete(memory, kAlignment); });
  bytes.copy(copy.get(), bytes.size());
  return vm::Image::open({{copy.get(), bytes.size()}, copy});
}

bool Executable::is_executable_file(const std::string& path) {
  InputFile file(path);
  return file.size() > 0 && file.read_text(bytecode::kMagic.size()) == bytecode::kMagic;
}

void Executable::save(const std::string& path) const { StagedFile(path, bytecode::pieces_to_write(bytes())).commit(); }

std::string_view Executable::bytes() const { return image_->bytes(); }

const std::vector<Signature>& Executable::functions() const { return image_->signatures(); }

const Signature& Executable::function(std::string_view name) const {
  for (const Signature& signature : functions()) {
    if (signature.name == (name.empty() ? "main" : name)) return signature;
  }
  if (name.empty() && functions().size() == 1) return functions()[0];
  if (functions().empty()) fail("there is no public function");
  fail("there is no public function named {}; choose one of: {}", name.empty() ? "main" : name,
       join_each(functions(), [](const Signature& signature) { return signature.name; }));
}

std::vector<std::string> Executable::targets() const {
  const schema::Executable& tables = image_->tables();
  std::vector<std::string> names;
  for (const schema::CpuCode* code : bytecode::cpu_codes(tables))
    names.push_back("cpu:" + cpu_level_name(static_cast<int>(code->level())));
  if (tables.cuda()->size() == 0) return names;
  const schema::CudaUnit& unit = *tables.cuda()->Get(0);
  if (unit.source() != nullptr) names.emplace_back("cuda");
  for (const schema::Cubin* cubin : *unit.cubins()) names.push_back(str("cuda:sm_{}", cubin->sm()));
  return names;
}

int64_t Executable::constant_bytes() const { return image_->constant_bytes(); }

std::string Executable::disassemble() const { return bytecode::disassemble(image_->tables()); }

}  // namespace weft
