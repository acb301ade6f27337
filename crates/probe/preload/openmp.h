// Finds the OpenMP runtime that a library would call if the preloaded one were not in the way.
//
// A process may hold several, each in the scope of the library that brought it, as with Python's wheels.
#pragma once

#include "preload.h"

#include <link.h>
#include <stdint.h>

struct module {
    const char *path; // Empty for the program.
    uintptr_t bias, start, end;
    const ElfW(Dyn) * dynamic;
};

static inline bool holds(const struct module *module, const void *address) {
    return (uintptr_t)address >= module->start && (uintptr_t)address < module->end;
}

// False for an address in none. It does not take the loader's main lock.
bool find_module(const void *address, struct module *module);

// Whether the module imports anything of an OpenMP runtime. `bound` gets a function that it has been bound to, or null.
bool imports_openmp(const struct module *module, void **bound);

// Whether the module was linked to the runtime, by that one's soname.
bool needs(const struct module *module, const struct module *runtime);

// Fills `functions` from the runtime that defines the first name. Those that it lacks are null.
void find_runtime(const struct module *module, const char *const names[], void *functions[], size_t count);

// Forgets the libraries that are gone.
void forget_gomp_callers(void);
