// Open MPI's plug-ins stay loaded, so that leaks.txt can tell their leaks from ours.
extern "C" int dlclose(void* /*library*/) { return 0; }
