/* The first process of the emulated machine: it runs the tests with its own arguments, and says how they ended. */

#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    (void)count;
    const char *programs[] = {"/pmu", "/identities"};
    int status = mount("none", "/proc", "proc", 0, NULL) || mount("none", "/sys", "sysfs", 0, NULL);
    for (int index = 0; index < 2 && status == 0; index++) {
        if (fork() == 0) {
            execv(programs[index], arguments);
            _exit(127);
        }
        status = -1;
        wait(&status);
    }
    printf("\nthe programs ended with status %d.\n", status);
    fflush(stdout);
    return reboot(RB_POWER_OFF);
}
