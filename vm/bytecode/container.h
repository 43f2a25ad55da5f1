// The frame of a .weft file: a header, the FlatBuffer of executable.fbs, and the constants, each aligned so that it
// can be used where it is mapped. The header, the FlatBuffer and each constant have a checksum of their own.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "vm/base/file.h"
#include "vm/bytecode/executable_generated.h"

namespace weft::bytecode {

constexpr uint32_t kFormatVersion = 1;
constexpr std::string_view kMagic = "\x89WEFT\r\n\x1a";

struct Container {
  const schema::Executable* executable = nullptr;
  std::string_view constants;
};

/// Frames the tables and their constants, whose offsets and checksums it fills in. `write_constant` supplies the bytes.
SharedBytes write_container(schema::ExecutableT& executable,
                            const std::function<void(size_t index, char* bytes)>& write_constant);

/// A checked file, cut for writing. Linux caches a file in units as large as the writes that made it, and maps or
/// evicts each whole. Large ones make weights faster to stream, but would keep all of an embedding in memory for a few
/// rows.
std::vector<std::string_view> pieces_to_write(std::string_view file);

/// The tables in a FlatBuffer that starts on a multiple of 8, or null if it is malformed.
const schema::Executable* well_formed_tables(std::string_view table);

/// Checks the frame, the checksums and the FlatBuffer's structure. What the tables say is for the verifier to check.
Container open_container(const SharedBytes& source);

/// By rising level, which is how functions and kernels number them.
std::vector<const schema::CpuCode*> cpu_codes(const schema::Executable& executable);

template <class T>
std::span<const T> as_span(const flatbuffers::Vector<T>* vector) {
  return {vector->data(), vector->size()};
}

inline std::string_view as_bytes(const flatbuffers::Vector<uint8_t>* vector) {
  return {reinterpret_cast<const char*>(vector->data()), vector->size()};
}

}  // namespace weft::bytecode
