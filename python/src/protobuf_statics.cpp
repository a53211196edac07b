// Keeps the state of the system's libprotobuf apart from that of other versions in the process.
//
// GCC marks the statics of inline functions as "unique", and the loader makes one object of all
// that have one name, even across modules that are loaded privately. So libprotobuf would share
// two pointers with the newer protobuf inside grpcio-tools, where they point to other types.
// The loader looks in this module before its dependencies, and takes an ordinary symbol as it is.

#include <cstdint>

#pragma GCC visibility push(default)

namespace shardex::python {

// Each pointer, and the guard of its initialisation.
void* shutdown_data asm("_ZZN6google8protobuf8internal12ShutdownData3getEvE4data");
std::int64_t shutdown_guard asm("_ZGVZN6google8protobuf8internal12ShutdownData3getEvE4data");
void* empty_tables asm(
    "_ZZN6google8protobuf20FileDescriptorTables16GetEmptyInstanceEvE22file_descriptor_tables");
std::int64_t empty_tables_guard asm(
    "_ZGVZN6google8protobuf20FileDescriptorTables16GetEmptyInstanceEvE22file_descriptor_tables");

}  // namespace shardex::python

#pragma GCC visibility pop
