#include "openmp.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct search {
    uintptr_t address; // Or 0, to go by the index.
    size_t index;
    struct module *module;
};

static int visit(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    struct module module = {info->dlpi_name, info->dlpi_addr, UINTPTR_MAX, 0, NULL};
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uintptr_t start = module.bias + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC)
            module.dynamic = (const ElfW(Dyn) *)start;
        if (segment->p_type == PT_LOAD) {
            module.start = start < module.start ? start : module.start;
            module.end = end > module.end ? end : module.end;
        }
    }
    if (search->address ? search->address < module.start || search->address >= module.end : search->index-- != 0)
        return 0;
    *search->module = module;
    return 1;
}

bool find_module(const void *address, struct module *module) {
    return address && dl_iterate_phdr(visit, &(struct search){(uintptr_t)address, 0, module});
}

static bool nth_module(size_t index, struct module *module) {
    return dl_iterate_phdr(visit, &(struct search){0, index, module});
}

static bool is_ours(const void *function) {
    struct module ours;
    return find_module((void *)is_ours, &ours) && holds(&ours, function);
}

static uintptr_t dynamic_value(const struct module *module, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = module->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// glibc moves these with the module, and musl does not.
static const void *dynamic_table(const struct module *module, ElfW(Sxword) tag) {
    uintptr_t value = dynamic_value(module, tag);
    return (void *)(value && value < module->bias ? value + module->bias : value);
}

bool imports_openmp(const struct module *module, void **bound) {
    static const ElfW(Sxword) tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const ElfW(Sym) *symbols = dynamic_table(module, DT_SYMTAB);
    const char *strings = dynamic_table(module, DT_STRTAB);
    bool imports = false;
    *bound = NULL;
    for (size_t table = 0; symbols && strings && table < 2; table++) {
        const ElfW(Rela) *entries = dynamic_table(module, tables[table][0]);
        size_t count = entries ? dynamic_value(module, tables[table][1]) / sizeof *entries : 0;
        for (size_t index = 0; index < count; index++) {
            size_t number = ELF64_R_SYM(entries[index].r_info);
            const char *name = strings + symbols[number].st_name;
            if (!number || symbols[number].st_shndx != SHN_UNDEF ||
                (strncmp(name, "GOMP_", 5) && strncmp(name, "omp_get_", 8) && strncmp(name, "__tgt_", 6)))
                continue;
            imports = true;
            // Until a lazy binding is made, it leads back into the module.
            void *function = *(void **)(module->bias + entries[index].r_offset);
            if (function && !holds(module, function) && !is_ours(function)) {
                *bound = function;
                return true;
            }
        }
    }
    return imports;
}

bool needs(const struct module *module, const struct module *runtime) {
    const char *strings = dynamic_table(module, DT_STRTAB), *theirs = dynamic_table(runtime, DT_STRTAB);
    for (const ElfW(Dyn) *entry = module->dynamic; strings && theirs && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED &&
            !strcmp(strings + entry->d_un.d_val, theirs + dynamic_value(runtime, DT_SONAME)))
            return true;
    return false;
}

static bool look_in(void *handle, const char *const names[], void *functions[], size_t count) {
    void *first = dlsym(handle, names[0]);
    for (size_t index = 0; first && index < count; index++)
        functions[index] = dlsym(handle, names[index]);
    return first;
}

// The search takes in what the module depends on.
static bool look_from(const struct module *module, const char *const names[], void *functions[], size_t count) {
    static void *slot;
    void *handle = *module->path ? dlopen(module->path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    bool found = handle && !is_ours(dlsym(handle, names[0])) && look_in(handle, names, functions, count);
    if (handle)
        ((__typeof__(&dlclose))next_symbol(&slot, "dlclose"))(handle);
    return found;
}

void find_runtime(const struct module *module, const char *const names[], void *functions[], size_t count) {
    int saved = errno;
    void *bound;
    struct module other;
    bool found = false;
    memset(functions, 0, count * sizeof *functions);
    // A runtime may have become global since the module was bound to another.
    if (!imports_openmp(module, &bound))
        found = look_from(module, names, functions, count);
    else if (find_module(bound, &other) && !holds(&other, dlsym(RTLD_NEXT, "omp_get_thread_num")))
        found = look_from(&other, names, functions, count);
    found = found || look_in(RTLD_NEXT, names, functions, count) || look_from(module, names, functions, count);
    // A library may count on the one that loaded it to bring the runtime.
    for (size_t index = 0; !found && nth_module(index, &other); index++)
        found = look_from(&other, names, functions, count);
    dlerror();
    errno = saved;
}

// The probe sets it when it starts to record OpenMP.
static void (*closing_hook)(void);

EXPORT void (**tachos_closing_hook(void))(void) { return &closing_hook; }

EXPORT int dlclose(void *handle) {
    static void *slot;
    int result = ((__typeof__(&dlclose))next_symbol(&slot, "dlclose"))(handle);
    void (*hook)(void) = __atomic_load_n(&closing_hook, __ATOMIC_ACQUIRE);
    forget_gomp_callers();
    if (hook)
        hook();
    return result;
}

static int is_runtime(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *name = strrchr(info->dlpi_name, '/');
    return name && (!strncmp(name, "/libomp.", 8) || !strncmp(name, "/libomp-", 8) || !strncmp(name, "/libiomp", 8));
}

// By the module's GNU hash table. `dlopen` is no way to ask at exit, when it may run constructors again.
static bool defines(const struct module *module, const char *name) {
    const uint32_t *table = dynamic_table(module, DT_GNU_HASH);
    const ElfW(Sym) *symbols = dynamic_table(module, DT_SYMTAB);
    const char *strings = dynamic_table(module, DT_STRTAB);
    if (!table || !table[0] || !symbols || !strings)
        return false;
    uint32_t hash = 5381, bucket_count = table[0], first_hashed = table[1], filter_words = table[2];
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(table + 4) + filter_words);
    for (uint32_t number = buckets[hash % bucket_count]; number; number++) {
        if (symbols[number].st_shndx != SHN_UNDEF && !strcmp(strings + symbols[number].st_name, name))
            return true;
        bool ends_chain = buckets[bucket_count + number - first_hashed] & 1;
        if (ends_chain)
            break;
    }
    return false;
}

// A runtime has a weak `ompt_start_tool` of its own, which hides from `dlsym` a tool that is linked after it.
static int is_other_tool(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)unused;
    struct module module;
    visit(info, size, &(struct search){0, 0, &module});
    return defines(&module, "ompt_start_tool") && !defines(&module, "__kmpc_fork_call") &&
           !defines(&module, "tachos_watch_closings");
}

void check_openmp_tool(void) {
    if (!dl_iterate_phdr(is_runtime, NULL))
        return;
    const char *setting = getenv("OMP_TOOL"), *tools = getenv("OMP_TOOL_LIBRARIES");
    if (setting && !strcasecmp(setting, "disabled"))
        note("OpenMP", "ran with OMP_TOOL=disabled, so its constructs are not recorded", "unset it");
    else if (tools && !closing_hook && strcmp(tools, recording()->probe_path))
        note("OpenMP", "ran with another tool in OMP_TOOL_LIBRARIES, so its constructs are not recorded", "unset it");
    else if (!closing_hook && dl_iterate_phdr(is_other_tool, NULL))
        note("OpenMP", "has an OMPT tool of its own, so its constructs are not recorded", "leave that tool out");
}
