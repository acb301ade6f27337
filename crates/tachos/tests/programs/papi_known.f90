! Prints the hundreds of page faults and the software-defined events that it reads through PAPI's Fortran routines.
program known
  use papi_sde_fortran_wrappers
  implicit none
  integer(c_long_long), target :: steps = 0
  integer(c_long_long) :: values(3)
  type(c_ptr), target :: library, hits
  integer :: set = PAPI_NULL, check = PAPI_VER_CURRENT, code
  character(len=PAPI_MAX_STR_LEN) :: name
  character, allocatable, volatile :: memory(:)

  call papif_library_init(check)
  call papif_sde_init("Fortran", library, check)
  call papif_sde_register_counter(library, "steps", PAPI_SDE_DELTA, PAPI_SDE_long_long, c_loc(steps), check)
  call papif_sde_create_counter(library, "hits", PAPI_SDE_DELTA, c_loc(hits), check)
  call papif_event_name_to_code("perf::PAGE-FAULTS   ", code, check)
  call papif_event_code_to_name(code, name, check)
  call papif_create_eventset(set, check)
  call papif_add_event(set, code, check)
  call papif_add_named_event(set, "sde:::Fortran::steps", check)
  call papif_add_named_event(set, "sde:::Fortran::hits", check)
  call papif_hl_region_begin("fill  ", check)
  allocate(memory(400 * 4096))
  call papif_start(set, check)
  memory(::4096) = "x"
  steps = 3
  call papif_sde_inc_counter(hits, 7_c_long_long, check)
  call papif_stop(set, values, check)
  call papif_hl_region_end("fill", check)
  print "(a, 4(1x, i0))", trim(name), (values(1) + 50) / 100, values(2:), check
end program
