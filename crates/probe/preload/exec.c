// Keeps the recording's variables in the environment of a child whose parent replaced it, as `env -i` does.
//
// These functions run between `vfork` and `exec`, so they take no lock and allocate only on the stack.
#include "preload.h"

#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum starter { EXECVE, EXECVPE, FEXECVE, SPAWN, SPAWNP, SYSTEM, POPEN, STARTERS };

static void *next(enum starter starter) {
    static const char *const names[STARTERS] = {"execve",       "execvpe", "fexecve", "posix_spawn",
                                                "posix_spawnp", "system",  "popen"};
    static void *slots[STARTERS];
    return next_symbol(&slots[starter], names[starter]);
}

__attribute__((constructor)) static void look_up_early(void) {
    for (enum starter starter = 0; starter < STARTERS; starter++)
        next(starter);
}

struct start {
    enum starter starter;
    const char *path;
    char *const *argv;
    int file;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    const char *mode;
    FILE **stream;
};

// libc starts the shell with `environ`, which other threads may be reading, so the shell is told to set what differs.
static int run_shell(const struct start *start, char *const envp[]) {
    size_t bytes = strlen(start->path) + 1, count = 0;
    while (environ && environ[count])
        count++;
    for (size_t index = 0; envp && envp[index]; index++)
        bytes += index < count && envp[index] == environ[index] ? 0 : strlen(envp[index]) + sizeof "export ''; ";
    char command[bytes], *end = command;
    for (size_t index = 0; envp && envp[index]; index++)
        if ((index >= count || envp[index] != environ[index]) && !strchr(envp[index], '\''))
            end = stpcpy(stpcpy(stpcpy(end, "export '"), envp[index]), "'; ");
    strcpy(end, start->path);
    if (start->starter == POPEN)
        return !(*start->stream = ((__typeof__(&popen))next(POPEN))(command, start->mode));
    return ((__typeof__(&system))next(SYSTEM))(command);
}

static int run(const struct start *start, char *const envp[]) {
    void *function = next(start->starter);
    if (start->starter == EXECVE || start->starter == EXECVPE || start->starter == FEXECVE)
        announce_leaving();
    switch (start->starter) {
    case SYSTEM:
    case POPEN:
        return run_shell(start, envp);
    case EXECVE:
    case EXECVPE:
        return ((__typeof__(&execve))function)(start->path, start->argv, envp);
    case FEXECVE:
        return ((__typeof__(&fexecve))function)(start->file, start->argv, envp);
    default:
        return ((__typeof__(&posix_spawn))function)(start->pid, start->path, start->actions, start->attributes,
                                                    start->argv, envp);
    }
}

// The recorder sets the same variables for the first process.
struct variable {
    const char *prefix;
    const char *value;
    bool is_list; // Then the value joins what is there. Otherwise what is there wins.
};

// The index of a variable, or of the closing null.
static size_t find(char *const envp[], const char *prefix) {
    size_t index = 0;
    while (envp[index] && strncmp(envp[index], prefix, strlen(prefix)))
        index++;
    return index;
}

static const char *value_of(char *const envp[], const char *prefix) {
    const char *entry = envp[find(envp, prefix)];
    return entry ? entry + strlen(prefix) : NULL;
}

static size_t length(char *const envp[]) {
    size_t count = 0;
    while (envp[count])
        count++;
    return count;
}

// Makes the variable `first` followed by `second`, with a colon between them if both are there.
static char *set(char *envp[], char *text, const char *prefix, const char *first, size_t first_length,
                 const char *second) {
    char *end = mempcpy(stpcpy(text, prefix), first, first_length);
    end = stpcpy(stpcpy(end, first_length && *second ? ":" : ""), second);
    size_t index = find(envp, prefix);
    if (!envp[index])
        envp[index + 1] = NULL;
    envp[index] = text;
    return end + 1;
}

static bool is_rank(char *const envp[]) {
    static const char prefixes[][24] = {"LOCAL_RANK=",  "OMPI_COMM_WORLD_RANK=", "PMI_RANK=",     "PMIX_RANK=",
                                        "PALS_RANKID=", "FLUX_TASK_RANK=",       "SLURM_STEP_ID="};
    for (size_t index = 0; index < sizeof prefixes / sizeof *prefixes; index++)
        if (value_of(envp, prefixes[index]))
            return true;
    return false;
}

static int start_recorded(const struct start *start, char *const given[]) {
    static char *const empty[] = {NULL};
    const struct recording *ours = recording();
    char *const *envp = given ? given : empty;
    const char *folder = value_of(envp, FOLDER_VARIABLE "=");
    // Another value belongs to a recorder within this one, or is the way to opt out.
    if (!*ours->folder || (folder && strcmp(folder, ours->folder)))
        return run(start, given);

    // Only a launcher's children get the library that hears MPI.
    const bool adds_mpi = is_rank(envp) && !strstr(ours->preloads, ours->mpi_path);
    char preloads[strlen(ours->preloads) + strlen(ours->mpi_path) + 2];
    strcpy(stpcpy(stpcpy(preloads, ours->preloads), adds_mpi ? ":" : ""), adds_mpi ? ours->mpi_path : "");
    const struct variable variables[] = {
        {"LD_PRELOAD=", preloads, true},
        {FOLDER_VARIABLE "=", ours->folder, false},
        {"OPENCL_LAYERS=", ours->probe_path, true},
        {"NVTX_INJECTION64_PATH=", ours->probe_path, false},
        {"ASAN_OPTIONS=", "verify_asan_link_order=0", true},
        {"CUDA_INJECTION64_PATH=", ours->probe_path, false},
        {"OMP_TOOL_LIBRARIES=", ours->probe_path, false},
        {PRELOADS_VARIABLE "=", strchr(preloads, ':') ? preloads : "", false},
    };
    enum { VARIABLES = sizeof variables / sizeof *variables };
    size_t count = length(envp), bytes = 0;
    for (const struct variable *variable = variables; variable < variables + VARIABLES; variable++) {
        const char *old = value_of(envp, variable->prefix);
        bytes += strlen(variable->prefix) + strlen(variable->value) + (old ? strlen(old) : 0) + 2;
    }
    char *changed[count + VARIABLES + 1], texts[bytes], *text = texts;
    memcpy(changed, envp, (count + 1) * sizeof *changed);

    if (access(ours->preload_path, R_OK) != 0 || access(ours->folder, X_OK) != 0) {
        // After a change of user or of root, the dynamic loader could complain on the child's standard error.
        // Without this library, the child is also named in the report.
        const char *list = value_of(envp, "LD_PRELOAD="), *at = list ? strstr(list, ours->preloads) : NULL;
        if (at) {
            const char *rest = at + strlen(ours->preloads);
            set(changed, text, "LD_PRELOAD=", list, at > list ? (size_t)(at - list) - 1 : 0, *rest ? rest + 1 : rest);
        }
        note("probe", "started a program from where the probe cannot be read, so that one is not recorded",
             "run tachos as that user, or inside that container");
    } else {
        for (const struct variable *variable = variables; variable < variables + VARIABLES; variable++) {
            const char *old = value_of(envp, variable->prefix);
            if (adds_mpi && variable->value == preloads && old && !strstr(old, preloads)) {
                const char *rest = old + (strstr(old, ours->preloads) == old ? strlen(ours->preloads) : 0);
                text = set(changed, text, variable->prefix, preloads, strlen(preloads), rest + (*rest == ':'));
            } else if (*variable->value && (!old || (variable->is_list && !strstr(old, variable->value))))
                text = set(changed, text, variable->prefix, variable->value, strlen(variable->value), old ? old : "");
        }
    }
    return run(start, changed);
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[]) {
    return start_recorded(&(struct start){EXECVE, path, .argv = argv}, envp);
}

EXPORT int execvpe(const char *path, char *const argv[], char *const envp[]) {
    return start_recorded(&(struct start){EXECVPE, path, .argv = argv}, envp);
}

EXPORT int execv(const char *path, char *const argv[]) {
    return start_recorded(&(struct start){EXECVE, path, .argv = argv}, environ);
}

EXPORT int execvp(const char *path, char *const argv[]) {
    return start_recorded(&(struct start){EXECVPE, path, .argv = argv}, environ);
}

EXPORT int fexecve(int file, char *const argv[], char *const envp[]) {
    return start_recorded(&(struct start){FEXECVE, .file = file, .argv = argv}, envp);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return start_recorded(&(struct start){SPAWN, path, argv, .pid = pid, .actions = actions, .attributes = attributes},
                          envp);
}

EXPORT int posix_spawnp(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return start_recorded(&(struct start){SPAWNP, path, argv, .pid = pid, .actions = actions, .attributes = attributes},
                          envp);
}

EXPORT int system(const char *command) {
    if (!command)
        return ((__typeof__(&system))next(SYSTEM))(command);
    return start_recorded(&(struct start){.starter = SYSTEM, .path = command}, environ);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    FILE *stream;
    start_recorded(&(struct start){POPEN, command, .mode = mode, .stream = &stream}, environ);
    return stream;
}

static int start_listed(enum starter starter, const char *path, const char *first, va_list rest, bool with_envp) {
    size_t count = 1;
    va_list counting;
    va_copy(counting, rest);
    for (const char *argument = first; argument; argument = va_arg(counting, char *))
        count++;
    va_end(counting);
    char *argv[count];
    argv[0] = (char *)first;
    for (size_t index = 1; index < count; index++)
        argv[index] = va_arg(rest, char *);
    return start_recorded(&(struct start){starter, path, .argv = argv}, with_envp ? va_arg(rest, char **) : environ);
}

#define LISTED(name, starter, with_envp)                                                                               \
    EXPORT int name(const char *path, const char *first, ...) {                                                        \
        va_list rest;                                                                                                  \
        va_start(rest, first);                                                                                         \
        int result = start_listed(starter, path, first, rest, with_envp);                                              \
        va_end(rest);                                                                                                  \
        return result;                                                                                                 \
    }

LISTED(execl, EXECVE, false)
LISTED(execlp, EXECVPE, false)
LISTED(execle, EXECVE, true)
