/* The first process of the emulated machine: it runs /program with its own arguments, and says how that ended. */

#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    (void)count;
    int status = -1;
    if (mount("none", "/proc", "proc", 0, NULL) == 0 && mount("none", "/sys", "sysfs", 0, NULL) == 0) {
        if (fork() == 0) {
            execv("/program", arguments);
            _exit(127);
        }
        wait(&status);
    }
    printf("\nthe program ended with status %d.\n", status);
    fflush(stdout);
    return reboot(RB_POWER_OFF);
}
