// Python with the sanitizers' runtime, which must be in a process from its start. LD_PRELOAD would
// also reach mpirun and the other programs that the tests start.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int Py_BytesMain(int argc, char** argv);

// Python and its packages do not free all that they hold at exit.
extern "C" int __lsan_is_turned_off() { return 1; }
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int main(int argc, char** argv) { return Py_BytesMain(argc, argv); }
