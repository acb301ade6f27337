// The part of the stand-in for rocprofiler-sdk that counts. Counter N has two instances, which read 100 N and 200 N,
// but for the derived one. Three counters fit together. With MAJOR 0 the names and layouts are those of ROCm 6.2.

#if !MAJOR
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#define rocprofiler_configure_callback_dispatch_counting_service                                                       \
    rocprofiler_configure_callback_dispatch_profile_counting_service
#endif

enum { DERIVED = 5, MOST_TOGETHER = 3 };
static const char *const COUNTERS[] = {
    "", "SQ_WAVES", "SQ_INSTS", "SQ_INSTS_BRANCH", "SQ_INSTS_VMEM_RD", "OccupancyPercent"};

struct counted {
    uint64_t size, correlation[2];
#if MAJOR
    uint64_t start, end;
#endif
    rocprofiler_kernel_dispatch_info_t info;
};

struct reading {
    uint64_t id;
    double value;
    uint64_t dispatch, user_data;
#if MAJOR
    uint64_t agent;
#endif
};

static void (*on_dispatch)(struct counted, uint64_t *, rocprofiler_user_data_t *, void *);
static void (*on_readings)(struct counted, struct reading *, size_t, rocprofiler_user_data_t, void *);

static uint64_t begin_counting(rocprofiler_kernel_dispatch_info_t info) {
    uint64_t configuration = 0;
    if (is_started && on_dispatch)
        on_dispatch((struct counted){sizeof(struct counted), .info = info}, &configuration, NULL, NULL);
    return configuration;
}

// A configuration has a bit for each counter.
static void end_counting(rocprofiler_kernel_dispatch_info_t info, uint64_t configuration) {
    struct reading readings[2 * MOST_TOGETHER];
    size_t count = 0;
    for (uint64_t id = 1; id <= DERIVED; id++)
        for (int instance = 1; configuration >> id & 1 && instance <= (id == DERIVED ? 1 : 2); instance++)
            readings[count++] = (struct reading) {
                .id = id << 48 | instance, .value = id == DERIVED ? 12.5 : 100.0 * id * instance,
#if MAJOR
                .agent = info.agent_id.handle,
#endif
            };
    if (count)
        on_readings((struct counted){sizeof(struct counted), .info = info}, readings, count,
                    (rocprofiler_user_data_t){0}, NULL);
}

int rocprofiler_configure_callback_dispatch_counting_service(uint64_t context, void *first, void *unused, void *second,
                                                             void *also_unused) {
    return on_dispatch = first, on_readings = second, SUCCESS;
}

int rocprofiler_create_counter_config(uint64_t agent, uint64_t *ids, size_t count, uint64_t *configuration) {
    for (size_t index = *configuration = 0; index < count; index++)
        *configuration |= 1 << ids[index];
    return count > MOST_TOGETHER ? ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT : SUCCESS;
}

int rocprofiler_iterate_agent_supported_counters(uint64_t agent, int (*visit)(uint64_t, uint64_t *, size_t, void *),
                                                 void *data) {
    return visit(agent, (uint64_t[]){1, 2, 3, 4, DERIVED}, DERIVED, data);
}

int rocprofiler_query_counter_info(uint64_t id, int version, const char **info) {
    info[1] = COUNTERS[id], info[2] = "A counter", info[4] = id == DERIVED ? "400*SQ_WAVE_CYCLES/GRBM_GUI_ACTIVE" : "";
    return version == ROCPROFILER_COUNTER_INFO_VERSION_0 ? SUCCESS : ROCPROFILER_STATUS_ERROR;
}

int rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *id) { return *id = instance >> 48, SUCCESS; }
