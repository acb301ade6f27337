// The library that every process of a recorded job has preloaded.
//
// It is tiny, and names no symbol versions, so that musl and older glibc load it as readily as the glibc it was built
// on. All that it does by itself is to pass the recording on to children. The probe proper is loaded on first use.
#pragma once

#include <limits.h>
#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

#define FOLDER_VARIABLE "TACHOS_RECORDING"
#define PRELOADS_VARIABLE "TACHOS_PRELOADS"

struct recording {
    char folder[PATH_MAX]; // Empty if there is no recording.
    char preload_path[PATH_MAX];
    char preloads[PATH_MAX]; // That path, and those that --heap, --papi and a launcher add.
    char probe_path[PATH_MAX];
    char mpi_path[PATH_MAX];
};

// What this process was started under, whatever it has done to its environment since.
const struct recording *recording(void);

// Tells the recorder of a source that is off. `cause` follows the program's name.
void note(const char *source, const char *cause, const char *fix);

// The definition that this library hides, looked up once into `slot`.
void *next_symbol(void **slot, const char *name);

// The probe's handle, or null where it cannot be loaded.
void *probe(void);

// Lets the probe collect what a vendor's library still holds, before an exec or an `_exit`.
void announce_leaving(void);

// Tells of a library that the program is about to open.
void notice_opening(const char *path);

// Says so if an OpenMP runtime has given its tool interface to another, or to none.
void check_openmp_tool(void);

// For the probe, the heap profiler and tachos-markers.
EXPORT const char *tachos_recording_folder(void);
EXPORT void tachos_note(const char *source, const char *cause, const char *fix);
EXPORT void **tachos_thread_slot(void);
EXPORT void *tachos_probe_symbol(const char *name);
EXPORT void (**tachos_leaving_hook(void))(void);
