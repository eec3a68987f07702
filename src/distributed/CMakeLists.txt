# It needs nothing of MPI's to build. The library that matches the launcher is loaded when there is one.
nightglass_module(LOOPS SOURCES local_ranks.cc launcher.cc mpi.cc ranks.cc USES base)
