// The readers of .npy, .npz and .safetensors files, on bytes laid out by hand or by NumPy.
#include "tools/parts/tensor_files.h"

#include "tests/support/scripts.h"

namespace weft::testing {
namespace {

// numpy.savez_compressed(file, b=int32([3, 4]), a=int32([2]))
constexpr std::string_view kNpzHex =
    "504b03042d000000080000002100aaa1e44affffffffffffffff05001400622e6e70790100100088000000000000004b000000000000"
    "009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9369a2aea3a09e965f54529498179f5f94920a12774bcc294e058a17672416"
    "a402f91a463a9a3a0ab50a14002e6606060616200600504b03042d0000000800000021004fb7a75dffffffffffffffff05001400612e"
    "6e707901001000840000000000000048000000000000009bec17ea1b10c9c850c650ad9e925a9c5ca46ea5a06e9369a2aea3a09e965f"
    "54529498179f5f94920a12774bcc294e058a17672416a402f91a863a9a3a0ab50a14002e2606060600504b01022d032d000000080000"
    "002100aaa1e44a4b00000088000000050000000000000000000000800100000000622e6e7079504b01022d032d000000080000002100"
    "4fb7a75d4800000084000000050000000000000000000000800182000000612e6e7079504b0506000000000200020066000000010100"
    "000000";

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (size_t at = 0; at < hex.size(); at += 2)
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(at, 2)), nullptr, 16));
  return bytes;
}

std::string little_endian(size_t value, size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }

std::string npy(const std::string& descr, const std::string& shape, std::string_view hex, const char* fortran = "False",
                char version = 1) {
  std::string header = str("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", descr, fortran, shape);
  return std::string("\x93NUMPY") + version + '\0' + little_endian(header.size(), version == 1 ? 2 : 4) + header +
         from_hex(hex);
}

std::string safetensors(const std::string& entry) {
  std::string header = R"({"__metadata__": {"format": "pt"}, "w": )" + entry + "}";
  return little_endian(header.size(), 8) + header + from_hex("0000803f00c0");
}

class TensorFiles : public ::testing::Test {
 protected:
  std::vector<NamedTensor> read(const std::string& bytes) const {
    return tools::read_tensors(folder.write("in", bytes));
  }
  std::string error_reading(const std::string& bytes) const {
    return error_from([&] { read(bytes); });
  }

  TempFolder folder;
  std::string weights = safetensors(R"({"dtype": "BF16", "shape": [1, 2], "data_offsets": [2, 6]})");
};

TEST_F(TensorFiles, ReadsEveryNpyLayout) {
  EXPECT_TRUE(agrees(read(npy("<i2", "(2,)", "0100feff"))[0].tensor, make_tensor(DType::Int16, {2}, {1, -2})));
  EXPECT_TRUE(agrees(read(npy(">f4", "()", "3fc00000"))[0].tensor, make_tensor(DType::Float32, {}, {1.5})));
  EXPECT_TRUE(agrees(read(npy("<f8", "(3, 0)", ""))[0].tensor, make_tensor(DType::Float64, {3, 0}, {})));
  EXPECT_TRUE(agrees(read(npy("|u1", "(2, 3)", "000301040205", "True"))[0].tensor, counting(DType::UInt8, {2, 3})));
  EXPECT_TRUE(agrees(read(npy("|b1", "(2,)", "0001", "False", 2))[0].tensor, counting(DType::Bool, {2})));
}

TEST_F(TensorFiles, RefusesBadNpyHeaders) {
  EXPECT_THAT(error_reading(npy("<c8", "(1,)", "")), HasSubstr("found the dtype \"<c8\""));
  EXPECT_THAT(error_reading(npy("|O", "(1,)", "")), HasSubstr("found the dtype"));
  EXPECT_THAT(error_reading(npy("<i4", "(x,)", "")), HasSubstr("expected an extent"));
  EXPECT_THAT(error_reading(npy("<i4", "(-1,)", "")), HasSubstr("-1"));
  EXPECT_THAT(error_reading(npy("<i4", "(99999999999,)", "")), HasSubstr("truncated"));
  EXPECT_THAT(error_reading(npy("<i4", "()", "00000000", "False", 9)), HasSubstr("found 9"));
}

TEST_F(TensorFiles, ResultsOfEveryDtypeReadBack) {
  std::vector<Tensor> results;
  for (DType dtype : all_dtypes()) results.push_back(counting(dtype, Shape(results.size() % 4, 3)));
  tools::write_results(folder.path("out"), results);
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_TRUE(agrees(tools::read_tensors(folder.path(str("out/{}.npy", i)))[0].tensor, results[i]));
  std::string bytes = folder.read("out/1.npy");
  EXPECT_THAT(bytes, HasSubstr("{'descr': '|i1', 'fortran_order': False, 'shape': (3,), }"));
  EXPECT_EQ(bytes.size() % 64, 3);
}

TEST_F(TensorFiles, ReadsNpz) {
  std::vector<NamedTensor> tensors = read(from_hex(kNpzHex));
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[0].name, "b");
  EXPECT_TRUE(agrees(tensors[0].tensor, int32s({3, 4})));
  EXPECT_EQ(tensors[1].name, "a");
  EXPECT_TRUE(agrees(tensors[1].tensor, int32s({2})));
}

TEST_F(TensorFiles, ADamagedNpzNeverGivesOtherValues) {
  std::string bytes = from_hex(kNpzHex);
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(~damaged[at]);
    error_from([&] {
      for (const NamedTensor& entry : tools::read_npz(damaged))
        EXPECT_THAT(values_of(entry.tensor), ::testing::AnyOf(ElementsAre(3, 4), ElementsAre(2))) << at;
    });
  }
}

TEST_F(TensorFiles, ReadsSafetensors) {
  std::vector<NamedTensor> tensors = read(weights);
  ASSERT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors[0].name, "w");
  EXPECT_TRUE(agrees(tensors[0].tensor, make_tensor(DType::BFloat16, {1, 2}, {1, -2})));
}

TEST_F(TensorFiles, ASafetensorsHeaderMayHaveALengthThatSpellsPk) {
  std::string entry = R"({"dtype": "BF16", "shape": [1, 2], "data_offsets": [2, 6]})";
  entry.append('P' + 256 * 'K' - (safetensors(entry).size() - 14), ' ');
  ASSERT_THAT(safetensors(entry), ::testing::StartsWith("PK"));
  EXPECT_EQ(read(safetensors(entry)).at(0).name, "w");
}

TEST_F(TensorFiles, RefusesBadSafetensorsHeaders) {
  EXPECT_THAT(error_reading(safetensors(R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 4]})")),
              HasSubstr("w: expected 8 bytes for float32[2], found bytes 0 to 4"));
  EXPECT_THAT(error_reading(safetensors(R"({"dtype": "F8_E5M2", "shape": [], "data_offsets": [0, 1]})")),
              HasSubstr("F8_E5M2"));
  EXPECT_THAT(error_reading(safetensors(R"({"dtype": "F32"})")), HasSubstr("damaged"));
  EXPECT_THAT(error_reading(safetensors(R"({"dtype": "U8", "shape": [1], "data_offsets": [0, 1, 2]})")),
              HasSubstr("w: expected 2 data_offsets, found 3"));
  for (const char* number : {"1.5", "-1", "9223372036854775808", "22222222222222222230"}) {
    EXPECT_THAT(error_reading(safetensors(str(R"({{"dtype": "F32", "shape": [{}], "data_offsets": [0, 4]}})", number))),
                HasSubstr("w: expected its shape to be whole numbers"));
    EXPECT_THAT(error_reading(safetensors(str(R"({{"dtype": "U8", "shape": [1], "data_offsets": [0, {}]}})", number))),
                HasSubstr("w: expected its data_offsets to be whole numbers"));
  }
}

TEST_F(TensorFiles, EveryTruncationIsAnErrorThatNamesTheFile) {
  for (const std::string& bytes : {npy("<i2", "(2,)", "0100feff"), from_hex(kNpzHex), weights}) {
    for (size_t length = 0; length < bytes.size(); ++length)
      ASSERT_THAT(error_reading(bytes.substr(0, length)), StartsWith(folder.path("in") + ": ")) << length;
  }
}

}  // namespace
}  // namespace weft::testing
