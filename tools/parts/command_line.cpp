#include "tools/parts/command_line.h"

#include <CLI/CLI.hpp>
#include <cstring>

#include "vm/base/text.h"

namespace weft::tools {

CommandLine::CommandLine(const std::string& name, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, name)) {
  app_->set_version_flag("--version", name + " " WEFT_VERSION);
}

CommandLine::~CommandLine() = default;

void CommandLine::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

template <class T>
void CommandLine::option(const std::string& names, T& value, const std::string& value_name, const std::string& help) {
  CLI::Option* added = app_->add_option(names, value, help)->type_name(value_name);
  // A repeatable option takes one value each time, and leaves what follows to the positional arguments.
  if (names.starts_with('-')) added->allow_extra_args(false);
}

template void CommandLine::option(const std::string&, std::string&, const std::string&, const std::string&);
template void CommandLine::option(const std::string&, std::vector<std::string>&, const std::string&,
                                  const std::string&);
template void CommandLine::option(const std::string&, std::optional<int>&, const std::string&, const std::string&);
template void CommandLine::option(const std::string&, std::optional<double>&, const std::string&, const std::string&);

void CommandLine::compile_options(CompileOptions& options) {
  compile_options_ = &options;
  options.warn = [](const std::string& warning) { std::fprintf(stderr, "%s\n", warning.c_str()); };
  option("--define", defines_, "NAME=VALUE", "Set a free name, a top-level constant or a symbolic size");
  option("--module", options.module, "NAME", "Which module, if the file holds several");
  option("--function", options.function, "NAME", "Which public function");
  option("--precision", options.precision, "DTYPE",
         "Round the factors of float32 products to tf32, float16 or bfloat16");
  option("--keep-float32", options.kept_in_float32, "NAME", "A node or value that --precision leaves as it is");
  option("--disable-pass", options.disabled_passes, "NAME", "Leave out an optimisation");
  flag("--no-cache", no_cache_, "Compile afresh, and keep nothing in the cache");
  options.show_progress = true;
}

int CommandLine::run(int argc, char** argv, const std::function<void()>& work) {
  auto report = [](const std::string& message, int status) {
    std::fprintf(stderr, "%s\n", message.c_str());
    return status;
  };
  try {
    app_->parse(argc, argv);
    for (const std::string& define : defines_) {
      size_t equals = define.find('=');
      if (equals == 0 || equals == std::string::npos)
        throw UsageError(str("--define: expected NAME=VALUE, found {}", quote(define)));
      compile_options_->defines[define.substr(0, equals)] = define.substr(equals + 1);
    }
    if (compile_options_ != nullptr) compile_options_->use_cache = !no_cache_;
    work();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : 2;
  } catch (const UsageError& error) {
    return report(str("{}\nRun with --help for more information.", error.what()), 2);
  } catch (const std::bad_alloc&) {
    return report("out of host memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}

void write_to_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::strerror(errno));
  }
}

}  // namespace weft::tools
