! Software-defined events for Fortran, with the routines of PAPI's module of this name. sde_lib.h describes them.
! Compile this file with the program, and link with -lsde. A routine that makes a handle takes its c_loc.
module papi_sde_fortran_wrappers
  use, intrinsic :: iso_c_binding
  implicit none
  private :: tell

  include "f90papi.h"

  integer, parameter :: PAPI_SDE_RO = 0, PAPI_SDE_RW = 1, PAPI_SDE_DELTA = 0, PAPI_SDE_INSTANT = 16
  integer, parameter :: PAPI_SDE_long_long = 0, PAPI_SDE_int = 1, PAPI_SDE_double = 2, PAPI_SDE_float = 3
  integer, parameter :: PAPI_SDE_SUM = 0, PAPI_SDE_MAX = 1, PAPI_SDE_MIN = 2

  ! What papi_sde_hook_list_events is given.
  type, bind(c) :: fptr_struct_t
    type(c_funptr) :: init, shutdown, register_counter, register_counter_cb, unregister_counter, describe_counter
    type(c_funptr) :: add_counter_to_group, create_counter, inc_counter, create_recorder, create_counting_set
    type(c_funptr) :: counting_set_insert, counting_set_remove, record, reset_recorder, reset_counter, get_counter_handle
  end type

  abstract interface
    type(c_ptr) function init_t(name) bind(c)
      import
      type(c_ptr), value :: name
    end function
    integer(c_int) function shutdown_t(library) bind(c)
      import
      type(c_ptr), value :: library
    end function
    integer(c_int) function register_counter_t(library, name, mode, number_type, variable) bind(c)
      import
      type(c_ptr), value :: library, name, variable
      integer(c_int), value :: mode, number_type
    end function
    integer(c_int) function register_counter_cb_t(library, name, mode, number_type, callback, argument) bind(c)
      import
      type(c_ptr), value :: library, name, argument
      integer(c_int), value :: mode, number_type
      type(c_funptr), value :: callback
    end function
    integer(c_int) function unregister_counter_t(library, name) bind(c)
      import
      type(c_ptr), value :: library, name
    end function
    integer(c_int) function describe_counter_t(library, name, description) bind(c)
      import
      type(c_ptr), value :: library, name, description
    end function
    integer(c_int) function add_counter_to_group_t(library, name, group, how) bind(c)
      import
      type(c_ptr), value :: library, name, group
      integer(c_int), value :: how
    end function
    integer(c_int) function create_counter_t(library, name, mode, counter) bind(c)
      import
      type(c_ptr), value :: library, name, counter
      integer(c_int), value :: mode
    end function
    integer(c_int) function inc_counter_t(counter, increment) bind(c)
      import
      type(c_ptr), value :: counter
      integer(c_long_long), value :: increment
    end function
    integer(c_int) function create_recorder_t(library, name, bytes, compare, recorder) bind(c)
      import
      type(c_ptr), value :: library, name, recorder
      integer(c_size_t), value :: bytes
      type(c_funptr), value :: compare
    end function
    integer(c_int) function create_counting_set_t(library, name, set) bind(c)
      import
      type(c_ptr), value :: library, name, set
    end function
    integer(c_int) function counting_set_insert_t(set, bytes, key_bytes, element, type_id) bind(c)
      import
      type(c_ptr), value :: set, element
      integer(c_size_t), value :: bytes, key_bytes
      integer(c_int), value :: type_id
    end function
    integer(c_int) function counting_set_remove_t(set, key_bytes, element, type_id) bind(c)
      import
      type(c_ptr), value :: set, element
      integer(c_size_t), value :: key_bytes
      integer(c_int), value :: type_id
    end function
    integer(c_int) function record_t(recorder, bytes, item) bind(c)
      import
      type(c_ptr), value :: recorder, item
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function reset_recorder_t(recorder) bind(c)
      import
      type(c_ptr), value :: recorder
    end function
    integer(c_int) function reset_counter_t(counter) bind(c)
      import
      type(c_ptr), value :: counter
    end function
    type(c_ptr) function get_counter_handle_t(library, name) bind(c)
      import
      type(c_ptr), value :: library, name
    end function
  end interface

  procedure(init_t), bind(c, name="papi_sde_init") :: papif_sde_init_F08
  procedure(shutdown_t), bind(c, name="papi_sde_shutdown") :: papif_sde_shutdown_F08
  procedure(register_counter_t), bind(c, name="papi_sde_register_counter") :: papif_sde_register_counter_F08
  procedure(register_counter_cb_t), bind(c, name="papi_sde_register_counter_cb") :: papif_sde_register_counter_cb_F08
  procedure(unregister_counter_t), bind(c, name="papi_sde_unregister_counter") :: papif_sde_unregister_counter_F08
  procedure(describe_counter_t), bind(c, name="papi_sde_describe_counter") :: papif_sde_describe_counter_F08
  procedure(add_counter_to_group_t), bind(c, name="papi_sde_add_counter_to_group") :: papif_sde_add_counter_to_group_F08
  procedure(create_counter_t), bind(c, name="papi_sde_create_counter") :: papif_sde_create_counter_F08
  procedure(inc_counter_t), bind(c, name="papi_sde_inc_counter") :: papif_sde_inc_counter_F08
  procedure(create_recorder_t), bind(c, name="papi_sde_create_recorder") :: papif_sde_create_recorder_F08
  procedure(create_counting_set_t), bind(c, name="papi_sde_create_counting_set") :: papif_sde_create_counting_set_F08
  procedure(counting_set_insert_t), bind(c, name="papi_sde_counting_set_insert") :: papif_sde_counting_set_insert_F08
  procedure(counting_set_remove_t), bind(c, name="papi_sde_counting_set_remove") :: papif_sde_counting_set_remove_F08
  procedure(record_t), bind(c, name="papi_sde_record") :: papif_sde_record_F08
  procedure(reset_recorder_t), bind(c, name="papi_sde_reset_recorder") :: papif_sde_reset_recorder_F08
  procedure(reset_counter_t), bind(c, name="papi_sde_reset_counter") :: papif_sde_reset_counter_F08
  procedure(get_counter_handle_t), bind(c, name="papi_sde_get_counter_handle") :: papif_sde_get_counter_handle_F08

  interface
    type(c_ptr) function C_malloc(bytes) bind(c, name="malloc")
      import
      integer(c_size_t), value :: bytes
    end function
    subroutine C_free(memory) bind(c, name="free")
      import
      type(c_ptr), value :: memory
    end subroutine
  end interface

contains

  subroutine tell(status, error)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: error
    if (present(error)) error = status
  end subroutine

  ! C_free releases it.
  type(c_ptr) function F_str_to_C(text)
    character(*), intent(in) :: text
    character(kind=c_char), pointer :: copy(:)
    F_str_to_C = C_malloc(len_trim(text, c_size_t) + 1)
    if (.not. c_associated(F_str_to_C)) return
    call c_f_pointer(F_str_to_C, copy, [len_trim(text) + 1])
    copy = transfer(trim(text) // c_null_char, copy)
  end function

  subroutine papif_sde_init(name, handle, error)
    character(*), intent(in) :: name
    type(c_ptr), intent(out) :: handle
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    handle = papif_sde_init_F08(c_name)
    call tell(merge(PAPI_OK, PAPI_EINVAL, c_associated(handle)), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_shutdown(library, error)
    type(c_ptr), intent(in) :: library
    integer, intent(out), optional :: error
    call tell(papif_sde_shutdown_F08(library), error)
  end subroutine

  subroutine papif_sde_register_counter(library, name, mode, number_type, variable, error)
    type(c_ptr), intent(in) :: library, variable
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: mode, number_type
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_register_counter_F08(library, c_name, mode, number_type, variable), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_register_counter_cb(library, name, mode, number_type, callback, argument, error)
    type(c_ptr), intent(in) :: library, argument
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: mode, number_type
    type(c_funptr), intent(in) :: callback
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_register_counter_cb_F08(library, c_name, mode, number_type, callback, argument), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_unregister_counter(library, name, error)
    type(c_ptr), intent(in) :: library
    character(*), intent(in) :: name
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_unregister_counter_F08(library, c_name), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_describe_counter(library, name, description, error)
    type(c_ptr), intent(in) :: library
    character(*), intent(in) :: name, description
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name, c_description
    c_name = F_str_to_C(name)
    c_description = F_str_to_C(description)
    call tell(papif_sde_describe_counter_F08(library, c_name, c_description), error)
    call C_free(c_name)
    call C_free(c_description)
  end subroutine

  subroutine papif_sde_add_counter_to_group(library, name, group, how, error)
    type(c_ptr), intent(in) :: library
    character(*), intent(in) :: name, group
    integer(c_int), intent(in) :: how
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name, c_group
    c_name = F_str_to_C(name)
    c_group = F_str_to_C(group)
    call tell(papif_sde_add_counter_to_group_F08(library, c_name, c_group, how), error)
    call C_free(c_name)
    call C_free(c_group)
  end subroutine

  subroutine papif_sde_create_counter(library, name, mode, counter, error)
    type(c_ptr), intent(in) :: library, counter
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: mode
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_create_counter_F08(library, c_name, mode, counter), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_inc_counter(counter, increment, error)
    type(c_ptr), intent(in) :: counter
    integer(c_long_long), intent(in) :: increment
    integer, intent(out), optional :: error
    call tell(papif_sde_inc_counter_F08(counter, increment), error)
  end subroutine

  subroutine papif_sde_create_recorder(library, name, bytes, compare, recorder, error)
    type(c_ptr), intent(in) :: library, recorder
    character(*), intent(in) :: name
    integer(c_size_t), intent(in) :: bytes
    type(c_funptr), intent(in) :: compare
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_create_recorder_F08(library, c_name, bytes, compare, recorder), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_create_counting_set(library, name, set, error)
    type(c_ptr), intent(in) :: library, set
    character(*), intent(in) :: name
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    call tell(papif_sde_create_counting_set_F08(library, c_name, set), error)
    call C_free(c_name)
  end subroutine

  subroutine papif_sde_counting_set_insert(set, bytes, key_bytes, element, type_id, error)
    type(c_ptr), intent(in) :: set, element
    integer(c_size_t), intent(in) :: bytes, key_bytes
    integer(c_int), intent(in) :: type_id
    integer, intent(out), optional :: error
    call tell(papif_sde_counting_set_insert_F08(set, bytes, key_bytes, element, type_id), error)
  end subroutine

  subroutine papif_sde_counting_set_remove(set, key_bytes, element, type_id, error)
    type(c_ptr), intent(in) :: set, element
    integer(c_size_t), intent(in) :: key_bytes
    integer(c_int), intent(in) :: type_id
    integer, intent(out), optional :: error
    call tell(papif_sde_counting_set_remove_F08(set, key_bytes, element, type_id), error)
  end subroutine

  subroutine papif_sde_record(recorder, bytes, item, error)
    type(c_ptr), intent(in) :: recorder, item
    integer(c_size_t), intent(in) :: bytes
    integer, intent(out), optional :: error
    call tell(papif_sde_record_F08(recorder, bytes, item), error)
  end subroutine

  subroutine papif_sde_reset_recorder(recorder, error)
    type(c_ptr), intent(in) :: recorder
    integer, intent(out), optional :: error
    call tell(papif_sde_reset_recorder_F08(recorder), error)
  end subroutine

  subroutine papif_sde_reset_counter(counter, error)
    type(c_ptr), intent(in) :: counter
    integer, intent(out), optional :: error
    call tell(papif_sde_reset_counter_F08(counter), error)
  end subroutine

  subroutine papif_sde_get_counter_handle(library, name, handle, error)
    type(c_ptr), intent(in) :: library
    character(*), intent(in) :: name
    type(c_ptr), intent(out) :: handle
    integer, intent(out), optional :: error
    type(c_ptr) :: c_name
    c_name = F_str_to_C(name)
    handle = papif_sde_get_counter_handle_F08(library, c_name)
    call tell(merge(PAPI_OK, PAPI_EINVAL, c_associated(handle)), error)
    call C_free(c_name)
  end subroutine
end module
