// Stands in for Nouveau's kernel driver, under Mesa 22.3's real one. The GPU has two multiprocessors and runs nothing
// but fences and Mesa's kernel that reads the counters, for which each slot holds `mock_slot`. MOCK_CHIP is the chip,
// in hexadecimal.
#include "prelude.h"

#include <nouveau_drm.h>
#include <sys/mman.h>
#include <xf86drm.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { MOST_BUFFERS = 8192, MULTIPROCESSORS = 2, TESLA_END = 0xc0, FERMI_END = 0xe0 };
// An offset for `mmap` that no real file has.
#define OURS (1LL << 60)

unsigned mock_slot;
static struct {
    uint32_t *words;
    uint64_t address, size;
} buffers[MOST_BUFFERS];
static uint32_t buffer_count = 1;

static unsigned chip(void) { return strtoul(getenv("MOCK_CHIP") ?: "e4", NULL, 16); }

static drmDevicePtr device(void) {
    static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_PRIMARY] = "/dev/zero", [DRM_NODE_RENDER] = "/dev/zero"};
    static drmPciBusInfo bus;
    static drmPciDeviceInfo identity = {.vendor_id = 0x10de};
    static drmDevice only = {nodes, 1 << DRM_NODE_PRIMARY | 1 << DRM_NODE_RENDER, DRM_BUS_PCI, {&bus}, {&identity}};
    return &only;
}

int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *found) { return *found = device(), 0; }
int drmGetDevices2(uint32_t flags, drmDevicePtr *found, int room) {
    if (found)
        *found = device();
    return 1;
}
void drmFreeDevice(drmDevicePtr *freed) {}
void drmFreeDevices(drmDevicePtr *freed, int count) {}

void *mmap(void *place, size_t size, int access, int flags, int file, off_t offset) {
    if (offset >= OURS)
        return buffers[(offset - OURS) >> 12].words;
    return (void *)syscall(SYS_mmap, place, size, access, flags, file, offset);
}
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

// Each multiprocessor's slots are followed by the number of the reading, on Kepler once for each scheduler.
static void read_counters(uint64_t address, uint32_t reading) {
    unsigned slots = chip() < TESLA_END ? 4 : chip() < FERMI_END ? 8 : 20, stride = slots + (slots == 4 ? 1 : 4);
    for (uint32_t index = 1; index < buffer_count; index++)
        if (address - buffers[index].address < buffers[index].size)
            for (unsigned word = 0; word < MULTIPROCESSORS * stride; word++)
                buffers[index].words[(address - buffers[index].address) / 4 + word] =
                    word % stride < slots ? mock_slot : reading;
}

// A fence is an address in two words, and the number to write there.
static void signal_fences(const uint32_t *words, size_t count) {
    uint32_t fence = chip() < TESLA_END ? 0x00107b00 : 0x200406c0;
    for (size_t at = 0; at + 4 < count; at++)
        for (uint32_t index = 1; words[at] == fence && index < buffer_count; index++)
            if (words[at + 2] - buffers[index].address < buffers[index].size)
                buffers[index].words[(words[at + 2] - buffers[index].address) / 4] = words[at + 3];
}

// That kernel's arguments are an address and the number. Tesla gets them in a piece of their own.
static void run(const uint32_t *words, size_t count) {
    uint32_t upload = chip() < FERMI_END ? 0xa00428e3 : 0xa004206c;
    if (chip() < TESLA_END && count == 2)
        read_counters(words[0], words[1]);
    for (size_t at = 0; chip() >= TESLA_END && at + 4 < count; at++)
        if (words[at] == upload && words[at + 3] == 0)
            read_counters(words[at + 2], words[at + 4]);
    signal_fences(words, count);
}

static uint64_t parameter(uint64_t which) {
    switch (which) {
    case NOUVEAU_GETPARAM_CHIPSET_ID:
        return chip();
    case NOUVEAU_GETPARAM_FB_SIZE:
    case NOUVEAU_GETPARAM_AGP_SIZE:
        return 1 << 30;
    case NOUVEAU_GETPARAM_GRAPH_UNITS:
        return chip() < TESLA_END ? 3 << 24 | 1 : MULTIPROCESSORS << 8 | 1;
    case NOUVEAU_GETPARAM_BUS_TYPE:
        return 2;
    default:
        return 0;
    }
}

static void new_buffer(struct drm_nouveau_gem_info *info) {
    static uint64_t next_address = 1 << 24;
    assert(buffer_count < MOST_BUFFERS);
    info->handle = buffer_count++, info->offset = next_address, info->map_handle = OURS + (info->handle << 12);
    info->domain = info->domain & NOUVEAU_GEM_DOMAIN_VRAM ? NOUVEAU_GEM_DOMAIN_VRAM : NOUVEAU_GEM_DOMAIN_GART;
    buffers[info->handle].words = mmap(NULL, info->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    buffers[info->handle].address = next_address, buffers[info->handle].size = info->size;
    next_address += (info->size + 0x1ffff) & ~0x1ffff;
}

static void submit(struct drm_nouveau_gem_pushbuf *work) {
    const struct drm_nouveau_gem_pushbuf_bo *used = (void *)work->buffers;
    const struct drm_nouveau_gem_pushbuf_push *pieces = (void *)work->push;
    for (uint32_t index = 0; index < work->nr_push; index++)
        run(buffers[used[pieces[index].bo_index].handle].words + pieces[index].offset / 4,
            (pieces[index].length & 0x7fffff) / 4);
    work->suffix0 = work->suffix1 = 0;
    work->vram_available = work->gart_available = 1 << 30;
}

int ioctl(int file, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *data = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) != DRM_IOCTL_BASE)
        return syscall(SYS_ioctl, file, request, data);
    drm_version_t *version = data;
    struct drm_nouveau_channel_alloc *channel = data;
    switch (_IOC_NR(request)) {
    case _IOC_NR(DRM_IOCTL_VERSION):
        version->version_major = version->version_minor = version->version_patchlevel = 1;
        version->name_len = version->date_len = version->desc_len = strlen("nouveau");
        for (int index = 0; index < 3 && version->name; index++)
            memcpy((char *[]){version->name, version->date, version->desc}[index], "nouveau", version->name_len);
        break;
    case _IOC_NR(DRM_IOCTL_GET_CAP):
        ((struct drm_get_cap *)data)->value = 0;
        break;
    case DRM_COMMAND_BASE + DRM_NOUVEAU_GETPARAM:
        ((struct drm_nouveau_getparam *)data)->value = parameter(((struct drm_nouveau_getparam *)data)->param);
        break;
    case DRM_COMMAND_BASE + DRM_NOUVEAU_CHANNEL_ALLOC:
        channel->channel = channel->notifier_handle = 1, channel->pushbuf_domains = NOUVEAU_GEM_DOMAIN_GART;
        break;
    case DRM_COMMAND_BASE + DRM_NOUVEAU_GEM_NEW:
        new_buffer(&((struct drm_nouveau_gem_new *)data)->info);
        break;
    case DRM_COMMAND_BASE + DRM_NOUVEAU_GEM_PUSHBUF:
        submit(data);
        break;
    }
    return 0;
}
