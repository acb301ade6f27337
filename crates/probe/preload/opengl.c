// Tells the probe when an OpenGL context comes and goes. It is a library of its own, preloaded only to count on
// Nouveau.
//
// Toolkits such as SDL and GLFW get these functions by `dlsym` or a `GetProcAddress`, so those hand out ours too.
#include "preload.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

// None of the functions takes more, or anything but integers and pointers.
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d
typedef uintptr_t function(WORDS);

// Each name, with how it is handled.
#define HOOKS(HOOK)                                                                                                    \
    HOOK(eglMakeCurrent, change(next, d, false, a, b, c, d))                                                           \
    HOOK(glXMakeCurrent, change(next, c, true, a, b, c, d))                                                            \
    HOOK(glXMakeContextCurrent, change(next, d, true, a, b, c, d))                                                     \
    HOOK(eglReleaseThread, change(next, 0, false, a, b, c, d))                                                         \
    HOOK(eglTerminate, a == display ? change(next, 0, false, a, b, c, d) : next(a, b, c, d))                           \
    HOOK(XCloseDisplay, a == display || is_on_glx ? change(next, 0, true, a, b, c, d) : next(a, b, c, d))              \
    HOOK(eglSwapBuffers, (tell("tachos_opengl_swapping", false), next(a, b, c, d)))                                    \
    HOOK(glXSwapBuffers, (tell("tachos_opengl_swapping", false), next(a, b, c, d)))                                    \
    HOOK(eglGetProcAddress, (uintptr_t)replaced((const char *)a, (void *)next(a, b, c, d)))                            \
    HOOK(glXGetProcAddress, (uintptr_t)replaced((const char *)a, (void *)next(a, b, c, d)))                            \
    HOOK(glXGetProcAddressARB, (uintptr_t)replaced((const char *)a, (void *)next(a, b, c, d)))

#define INDEX(name, work) INDEX_OF_##name,
enum { HOOKS(INDEX) HOOK_COUNT };

static void *originals[HOOK_COUNT];
static __thread uintptr_t context, display;
static __thread bool is_on_glx;
static pid_t counted_pid;

static void *(*real_dlsym(void))(void *, const char *) {
    static void *real;
    // Its first version on x86-64, and on aarch64.
    if (!real && !(real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5")))
        real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    return real;
}

static void tell(const char *name, bool argument) {
    void (*hook)(bool) = context ? tachos_probe_symbol(name) : NULL;
    if (hook)
        hook(argument);
}

static uintptr_t change(function *next, uintptr_t wanted, bool is_glx, WORDS) {
    if (wanted == context)
        return next(a, b, c, d);
    tell("tachos_opengl_leaving", false);
    uintptr_t result = next(a, b, c, d);
    if ((int)result || !wanted)
        context = wanted, display = a, is_on_glx = is_glx && wanted, counted_pid = getpid();
    tell("tachos_opengl_entered", is_on_glx);
    return result;
}

static void *replaced(const char *name, void *original);

// The library may be one that a plug-in has brought along, which RTLD_NEXT does not see.
static function *original(int index, const char *name) {
    const char *file = *name == 'e' ? "libEGL.so.1" : *name == 'X' ? "libX11.so.6" : "libGLX.so.0";
    if (!originals[index] && !(originals[index] = real_dlsym()(RTLD_NEXT, name)))
        originals[index] = real_dlsym()(dlopen(file, RTLD_LAZY), name);
    return originals[index];
}

#define DEFINE(name, work)                                                                                             \
    static uintptr_t our_##name(WORDS) {                                                                               \
        function *next = original(INDEX_OF_##name, #name);                                                             \
        return work;                                                                                                   \
    }                                                                                                                  \
    EXPORT uintptr_t name(WORDS) __attribute__((alias("our_" #name)));
HOOKS(DEFINE)

#define ROW(name, work) {#name, our_##name},
static const struct {
    const char *name;
    function *ours;
} hooks[] = {HOOKS(ROW)};

static int index_of(const char *name) {
    int index = 0;
    while (index < HOOK_COUNT && (!name || strcmp(name, hooks[index].name)))
        index++;
    return index;
}

static void *replaced(const char *name, void *found) {
    int index = index_of(name);
    return index < HOOK_COUNT && found ? hooks[index].ours : found;
}

// The last call is a tail call, since RTLD_NEXT and RTLD_DEFAULT depend on who asks.
EXPORT void *dlsym(void *library, const char *name) {
    void *(*real)(void *, const char *) = real_dlsym();
    if (library != RTLD_NEXT && index_of(name) < HOOK_COUNT)
        return replaced(name, real(library == RTLD_DEFAULT ? RTLD_NEXT : library, name));
    return real(library, name);
}

// A signal's handler has that signal blocked, and may have interrupted the driver.
EXPORT void _exit(int status) {
    sigset_t blocked;
    if (getpid() == counted_pid && sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && sigisemptyset(&blocked))
        tell("tachos_opengl_leaving", false);
    ((__typeof__(&_exit))real_dlsym()(RTLD_NEXT, "_exit"))(status);
    __builtin_unreachable();
}
