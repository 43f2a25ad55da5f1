// Tensors in .npy, .npz and .safetensors files, told apart by their contents.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vm/base/safetensors.h"

namespace weft::tools {

/// The one tensor of a .npy file has no name. Errors start with the path.
std::vector<NamedTensor> read_tensors(const std::string& path);

/// Writes FOLDER/0.npy, FOLDER/1.npy and so on, and FOLDER/NAME.npy for `others`. None appears before all are written.
void write_results(const std::string& folder, const std::vector<Tensor>& results, std::vector<NamedTensor> others = {});

/// The file in which `write_results` puts that result, if it is there.
std::optional<std::string> find_result(const std::string& folder, size_t number);

/// Errors do not name the file.
std::vector<NamedTensor> read_npz(std::string_view file);

}  // namespace weft::tools
