/* Software-defined events: counters that a library keeps, and that a program reads through libpapi as
 * sde:::LIBRARY::NAME. The interface is PAPI's. A function that returns an int gives SDE_OK or an error. */
#ifndef PAPI_SDE_LIB_H
#define PAPI_SDE_LIB_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define PAPI_SDE_VERSION_NUMBER(major, minor) ((major) << 16 | (minor))
#define PAPI_SDE_VERSION PAPI_SDE_VERSION_NUMBER(1, 0)

/* A mode is one of the first two with one of the last two. */
#define PAPI_SDE_RO 0
#define PAPI_SDE_RW 1
#define PAPI_SDE_DELTA 0
#define PAPI_SDE_INSTANT 16

/* A variable's type. */
#define PAPI_SDE_long_long 0
#define PAPI_SDE_int 1
#define PAPI_SDE_double 2
#define PAPI_SDE_float 3

/* What a group makes of its members. */
#define PAPI_SDE_SUM 0
#define PAPI_SDE_MAX 1
#define PAPI_SDE_MIN 2

#define SDE_OK 0
#define SDE_EINVAL (-1)
#define SDE_ENOMEM (-2)
#define SDE_ECMP (-4)
#define SDE_ENOEVNT (-7)
#define SDE_EMISC (-14)

/* What a long long that was read stands for. */
#define GET_FLOAT_SDE(value) (*(float *)&(value))
#define GET_DOUBLE_SDE(value) (*(double *)&(value))
#define GET_SDE_RECORDER_ADDRESS(value, type) ((type *)(value))

/* Other names. */
#define register_fp_counter register_counter_cb
#define destroy_counter unregister_counter
#define destroy_counting_set unregister_counter
#define papi_sde_register_fp_counter papi_sde_register_counter_cb
#define papi_sde_destroy_counter papi_sde_unregister_counter
#define papi_sde_destroy_counting_set papi_sde_unregister_counter

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

typedef void *papi_handle_t;
typedef long long (*papi_sde_fptr_t)(void *argument);
typedef int (*papi_sde_cmpr_fptr_t)(void *);

/* Reading a counting set gives a list of these, which the reader frees. */
typedef struct cset_list_object_s {
    uint32_t count, type_id;
    size_t type_size;
    void *ptr;
    struct cset_list_object_s *next;
} cset_list_object_t;

papi_handle_t papi_sde_init(const char *library_name);
int papi_sde_shutdown(papi_handle_t library);

/* Counters that the library keeps: a variable, or a function's result. */
int papi_sde_register_counter(papi_handle_t library, const char *name, int mode, int type, void *variable);
int papi_sde_register_counter_cb(papi_handle_t library, const char *name, int mode, int type, papi_sde_fptr_t function,
                                 void *argument);
int papi_sde_unregister_counter(papi_handle_t library, const char *name);
int papi_sde_describe_counter(papi_handle_t library, const char *name, const char *description);
int papi_sde_add_counter_to_group(papi_handle_t library, const char *name, const char *group, uint32_t how);

/* Counters that libsde keeps. Any thread may add to one, and it overflows exactly. */
int papi_sde_create_counter(papi_handle_t library, const char *name, int mode, void **counter);
int papi_sde_inc_counter(void *counter, long long increment);
int papi_sde_reset_counter(void *counter);
void *papi_sde_get_counter_handle(papi_handle_t library, const char *name);

/* A recorder keeps every value. It has NAME:CNT, and with a comparison NAME:MIN, :Q1, :MED, :Q3 and :MAX. */
int papi_sde_create_recorder(papi_handle_t library, const char *name, size_t size,
                             int (*compare)(const void *, const void *), void **recorder);
int papi_sde_record(void *recorder, size_t size, const void *value);
int papi_sde_reset_recorder(void *recorder);
int papi_sde_compare_long_long(const void *one, const void *other);
int papi_sde_compare_int(const void *one, const void *other);
int papi_sde_compare_double(const void *one, const void *other);
int papi_sde_compare_float(const void *one, const void *other);

/* A counting set counts its elements by their first key_size bytes and their type. */
int papi_sde_create_counting_set(papi_handle_t library, const char *name, void **set);
int papi_sde_counting_set_insert(void *set, size_t size, size_t key_size, const void *element, uint32_t type_id);
int papi_sde_counting_set_remove(void *set, size_t key_size, const void *element, uint32_t type_id);

#define PAPI_SDE_EACH_FUNCTION(EACH, table)                                                                            \
    EACH(table, init)                                                                                                  \
    EACH(table, shutdown)                                                                                              \
    EACH(table, register_counter)                                                                                      \
    EACH(table, register_counter_cb)                                                                                   \
    EACH(table, unregister_counter)                                                                                    \
    EACH(table, describe_counter)                                                                                      \
    EACH(table, add_counter_to_group)                                                                                  \
    EACH(table, create_counter)                                                                                        \
    EACH(table, inc_counter)                                                                                           \
    EACH(table, create_recorder)                                                                                       \
    EACH(table, create_counting_set)                                                                                   \
    EACH(table, counting_set_insert)                                                                                   \
    EACH(table, counting_set_remove)                                                                                   \
    EACH(table, record)                                                                                                \
    EACH(table, reset_recorder)                                                                                        \
    EACH(table, reset_counter)                                                                                         \
    EACH(table, get_counter_handle)
#define PAPI_SDE_MEMBER(table, name) __typeof__(papi_sde_##name) *name;
#define PAPI_SDE_FILL(table, name) (table).name = papi_sde_##name;

/* Those functions, without their prefix. */
typedef struct papi_sde_fptr_struct_s {
    PAPI_SDE_EACH_FUNCTION(PAPI_SDE_MEMBER, unused)
} papi_sde_fptr_struct_t;

#define POPULATE_SDE_FPTR_STRUCT(table)                                                                                \
    do {                                                                                                               \
        PAPI_SDE_EACH_FUNCTION(PAPI_SDE_FILL, table)                                                                   \
    } while (0)

/* A library defines this one, to name its events through the table for `papi_native_avail -sde`. */
papi_handle_t papi_sde_hook_list_events(papi_sde_fptr_struct_t *table);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
#endif
