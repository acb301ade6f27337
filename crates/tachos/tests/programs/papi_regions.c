// PAPI's high-level API. A region that is called after a number makes that many page faults.
#include "papi_prelude.h"

#include <dirent.h>

static void region(const char *name, long pages) {
    OK(PAPI_hl_region_begin(name));
    touch(pages);
    OK(PAPI_hl_region_end(name));
}

static void *work(void *unused) {
    region("300", 300);
    return unused;
}

static int descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int main(int count, char **words) {
    OK(PAPI_hl_region_begin("1000"));
    touch(400);
    OK(PAPI_hl_read("1000"));
    work(NULL), work(NULL);
    OK(PAPI_hl_region_end("1000"));
    SCENE("long") region("20000", 20000), region("20000", 20000);
    SCENE("quotes") region("a\"b\\\n", 100);
    SCENE("unclosed") OK(PAPI_hl_region_begin("open"));
    SCENE("overlapping") {
        OK(PAPI_hl_region_begin("200"));
        touch(100);
        OK(PAPI_hl_region_begin("500"));
        touch(100);
        OK(PAPI_hl_region_end("200"));
        touch(400);
        OK(PAPI_hl_region_end("500"));
    }
    SCENE("deep") {
        for (int depth = 0; depth < 100; depth++)
            OK(PAPI_hl_region_begin("deep"));
        for (int depth = 0; depth < 100; depth++)
            OK(PAPI_hl_region_end("deep"));
    }
    SCENE("signal") raise(atoi(words[2]));
    SCENE("fork") {
        if (!fork())
            region("5000", 5000), exit(0);
        await_child();
    }
    SCENE("threads") {
        in_thread(work, NULL);
        int before = descriptors();
        for (int thread = 1; thread < 20; thread++)
            in_thread(work, NULL);
        GIVES(before, descriptors());
    }
}
