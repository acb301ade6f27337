// OpenGL work whose counts are known over the stand-in for Nouveau: each slot counts 100 in the run, of which 30 and 50
// are in two regions if the first argument is `regions`. That argument may also say how the program ends.
#include "prelude.h"

#include <EGL/egl.h>
#include <EGL/eglext.h>

static void work(unsigned amount) {
    unsigned *slot = dlsym(RTLD_DEFAULT, "mock_slot");
    if (slot)
        *slot = amount;
}

static void draw(unsigned amount) {
    work(0);
    roctxRangePushA("draw");
    work(amount);
    roctxRangePop();
    work(0);
}

int main(int count, char **words) {
    const char *scene = count > 1 ? words[1] : "";
    // As SDL and GLFW get it.
    __typeof__(&eglMakeCurrent) make_current =
        strcmp(scene, "dlsym") ? eglMakeCurrent : dlsym(dlopen("libEGL.so.1", RTLD_NOW), "eglMakeCurrent");
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
    assert(make_current && eglInitialize(display, NULL, NULL) && eglBindAPI(EGL_OPENGL_API));
    EGLContext context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, NULL);
    roctxRangePushA("all");
    assert(context && make_current(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context));
    if (!strcmp(scene, "regions")) {
        draw(30), draw(50);
        roctxRangePop();
    }
    work(strcmp(scene, "regions") ? 100 : 20);
    assert(((unsigned (*)(void))eglGetProcAddress("glGetError"))() == 0);
    puts("drawn"), fflush(stdout);
    if (!strcmp(scene, "_exit"))
        _exit(0);
    if (!strcmp(scene, "killed"))
        raise(SIGKILL);
    if (strcmp(scene, "exit"))
        assert(make_current(display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT));
}
