/* program_touch CHILDREN MIB SECONDS: forks children that each touch that much memory, and hold it together so long. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int hold(size_t bytes, int done, int release)
{
    char byte = 0;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        memset(memory, 1, bytes);
    return write(done, &byte, 1) != 1 || read(release, &byte, 1) != 0 || memory == MAP_FAILED;
}

int main(int argc, char **argv)
{
    int done[2];
    int release[2];
    if (argc != 4 || pipe(done) != 0 || pipe(release) != 0)
        return 2;
    long children = strtol(argv[1], NULL, 10);
    for (long i = 0; i < children; i++) {
        pid_t child = fork();
        if (child < 0)
            return 1;
        if (child == 0) {
            (void)close(release[1]);
            _exit(hold(strtoul(argv[2], NULL, 10) << 20, done[1], release[0]));
        }
    }
    char byte = 0;
    for (long i = 0; i < children; i++)
        if (read(done[0], &byte, 1) != 1)
            return 1;
    (void)usleep((useconds_t)(strtod(argv[3], NULL) * 1e6));
    (void)close(release[1]);
    int failed = 0;
    for (int status = 0; wait(&status) > 0;)
        failed |= status != 0;
    return failed;
}
