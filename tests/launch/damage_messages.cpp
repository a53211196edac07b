// Preloaded, it stands for a faulty network: one bit of every long message is flipped.
#include <mpi.h>

extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  constexpr int long_message = 4096;
  if (count >= long_message) static_cast<char*>(const_cast<void*>(buf))[count - 1] ^= 1;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
