// Software-defined events for C++, with the classes of PAPI's header of this name.
#pragma once

#include <exception>
#include <type_traits>

#include "sde_lib.h"

namespace papi_sde {

class PapiSde {
    papi_handle_t library;

    static void require(int status) {
        if (status != SDE_OK)
            throw std::exception();
    }

    template <typename Made, typename... Arguments> Made *make(Arguments... arguments) {
        try {
            return new Made(library, arguments...);
        } catch (const std::exception &) {
            return nullptr;
        }
    }

    static int type_of(long long *) { return PAPI_SDE_long_long; }
    static int type_of(long *) { return sizeof(long) == sizeof(int) ? PAPI_SDE_int : PAPI_SDE_long_long; }
    static int type_of(int *) { return PAPI_SDE_int; }
    static int type_of(double *) { return PAPI_SDE_double; }
    static int type_of(float *) { return PAPI_SDE_float; }

  public:
    class CreatedCounter {
        void *counter = nullptr;

      public:
        CreatedCounter(papi_handle_t library, const char *name, int mode) {
            require(papi_sde_create_counter(library, name, mode, &counter));
        }
        template <typename T> int increment(const T &by) {
            return papi_sde_inc_counter(counter, static_cast<long long>(by));
        }
        int reset() { return papi_sde_reset_counter(counter); }
    };

    class Recorder {
        void *recorder = nullptr;

      public:
        Recorder(papi_handle_t library, const char *name, size_t size, int (*compare)(const void *, const void *)) {
            require(papi_sde_create_recorder(library, name, size, compare, &recorder));
        }
        template <typename T> int record(const T &value) { return papi_sde_record(recorder, sizeof value, &value); }
        int reset() { return papi_sde_reset_recorder(recorder); }
    };

    class CountingSet {
        void *set = nullptr;

      public:
        CountingSet(papi_handle_t library, const char *name) {
            require(papi_sde_create_counting_set(library, name, &set));
        }
        template <typename T> int insert(const T &element, uint32_t type_id) {
            return insert(sizeof element, element, type_id);
        }
        template <typename T> int insert(size_t key_size, const T &element, uint32_t type_id) {
            return papi_sde_counting_set_insert(set, sizeof element, key_size, &element, type_id);
        }
        template <typename T> int remove(size_t key_size, const T &element, uint32_t type_id) {
            return papi_sde_counting_set_remove(set, key_size, &element, type_id);
        }
    };

    PapiSde(const char *library_name) : library(papi_sde_init(library_name)) {}

    template <typename T> int register_counter(const char *name, int mode, T &variable) {
        return papi_sde_register_counter(library, name, mode, type_of(&variable), &variable);
    }
    template <typename P> int register_counter_cb(const char *name, int mode, long long (*function)(P *), P &argument) {
        papi_sde_fptr_t erased = reinterpret_cast<papi_sde_fptr_t>(function);
        return papi_sde_register_counter_cb(library, name, mode, PAPI_SDE_long_long, erased, &argument);
    }
    int unregister_counter(const char *name) { return papi_sde_unregister_counter(library, name); }
    int describe_counter(const char *name, const char *description) {
        return papi_sde_describe_counter(library, name, description);
    }
    int add_counter_to_group(const char *name, const char *group, uint32_t how) {
        return papi_sde_add_counter_to_group(library, name, group, how);
    }

    // These give null if they fail.
    CreatedCounter *create_counter(const char *name, int mode) { return make<CreatedCounter>(name, mode); }
    CountingSet *create_counting_set(const char *name) { return make<CountingSet>(name); }
    Recorder *create_recorder(const char *name, size_t size, int (*compare)(const void *, const void *)) {
        return make<Recorder>(name, size, compare);
    }
};

template <typename T> PapiSde::CreatedCounter &operator+=(PapiSde::CreatedCounter &counter, T by) {
    counter.increment(by);
    return counter;
}
inline PapiSde::CreatedCounter &operator++(PapiSde::CreatedCounter &counter) { return counter += 1; }
inline PapiSde::CreatedCounter &operator--(PapiSde::CreatedCounter &counter) { return counter += -1; }

} // namespace papi_sde
