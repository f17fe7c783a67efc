// What Open MPI 5's pml/ucx lacks: a communicator that is made from a session's group.
#include <mpi.h>
#include <stdio.h>

int main(void) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm all;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "weft", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);

  int rank, ranks, count;
  MPI_Comm_rank(all, &rank);
  MPI_Comm_size(all, &ranks);
  MPI_Allreduce((int[]){1}, &count, 1, MPI_INT, MPI_SUM, all);
  if (rank == 0 && count == ranks) puts("all checks passed");
  MPI_Comm_free(&all);
  MPI_Group_free(&group);
  return MPI_Session_finalize(&session);
}
