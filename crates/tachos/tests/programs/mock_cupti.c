// Stands in for the parts of CUPTI that need a GPU, as they behave on an H100. Names, the version and the walk over a
// buffer are the real library's, at ./real-cupti.
#include "mock_nvidia.h"

enum { RECORDS = 1 << 15 };

struct buffer {
    struct buffer *next;
    uint8_t *bytes;
    size_t size, used, count, finished;
    struct {
        uint8_t *place;
        uint64_t times[2];
    } work[RECORDS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers, *current;
static CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static bool wanted_calls[CUPTI_CB_DOMAIN_SIZE][1024], wanted_kinds[CUPTI_ACTIVITY_KIND_COUNT];
static size_t dropped;

static void *real(const char *name) {
    static void *library;
    assert(library || (library = dlopen("./real-cupti", RTLD_NOW)));
    return dlsym(library, name);
}

#define REAL(name, ...)                                                                                                \
    static __typeof__(&name) function;                                                                                 \
    function = function ? function : real(#name);                                                                      \
    return function(__VA_ARGS__)

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    REAL(cuptiGetCallbackName, domain, id, name);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) { REAL(cuptiGetResultString, result, text); }

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t bytes, CUpti_Activity **record) {
    REAL(cuptiActivityGetNextRecord, buffer, bytes, record);
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    const char *other = getenv("MOCK_CUPTI_VERSION");
    if (other)
        return *version = atoi(other), CUPTI_SUCCESS;
    REAL(cuptiGetVersion, version);
}

static void call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    if (subscriber && wanted_calls[domain][id])
        subscriber(NULL, domain, id, data);
}

// A buffer goes back only when all its work is over, or by force.
static void deliver(bool by_force) {
    current = NULL;
    for (struct buffer **link = &buffers, *buffer; (buffer = *link);) {
        for (; buffer->finished < buffer->count && buffer->work[buffer->finished].times[1] < wall_clock();
             buffer->finished++)
            memcpy(buffer->work[buffer->finished].place, buffer->work[buffer->finished].times, 16);
        if (buffer->finished < buffer->count && !by_force) {
            link = &buffer->next;
            continue;
        }
        *link = buffer->next;
        complete(NULL, 0, buffer->bytes, buffer->size, buffer->used);
        free(buffer);
    }
}

static void record(const void *record, size_t bytes, size_t times) {
    if (((const CUpti_Activity *)record)->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        mock_count(record);
    if (!wanted_kinds[((const CUpti_Activity *)record)->kind])
        return;
    pthread_mutex_lock(&lock);
    if (current && current->used + bytes > current->size)
        deliver(false);
    if (!current) {
        size_t limit;
        assert((current = calloc(1, sizeof *current)));
        request(&current->bytes, &current->size, &limit);
        current->next = buffers;
        buffers = current;
    }
    if (getenv("MOCK_CUPTI_DROPS") && !times) {
        dropped++;
    } else {
        uint8_t *place = memcpy(current->bytes + current->used, record, bytes);
        current->used += bytes;
        if (times) {
            memcpy(current->work[current->count].times, place + times, 16);
            current->work[current->count++].place = memset(place + times, 0, 16);
        }
    }
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void attach(void) { mock_tool = (struct tool){call, record}; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *unused) {
    const char *error = getenv("MOCK_CUPTI_ERROR");
    if (error || subscriber)
        return error ? (CUptiResult)atoi(error) : CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *handle = unused;
    subscriber = callback;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    subscriber = (void *)handle;
    memset(wanted_calls, 0, sizeof wanted_calls);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, uint32_t id) {
    (void)handle;
    wanted_calls[domain][id] = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t is_per_thread, uint32_t *number) {
    (void)context;
    *number = stream ? (uint32_t)(uintptr_t)stream : 7u + is_per_thread;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc first,
                                           CUpti_BuffersCallbackCompleteFunc second) {
    request = first;
    complete = second;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL && wanted_kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL])
        return CUPTI_ERROR_NOT_COMPATIBLE;
    wanted_kinds[kind] = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    wanted_kinds[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    pthread_mutex_lock(&lock);
    deliver(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    (void)context, (void)stream;
    *count = dropped;
    dropped = 0;
    return CUPTI_SUCCESS;
}
