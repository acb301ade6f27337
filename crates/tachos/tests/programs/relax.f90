! Relaxes a plate, in a module procedure and an external one.
module solver
  implicit none
contains
  subroutine relax(grid)
    real(8), intent(inout) :: grid(:, :)
    integer :: i, j
    do j = 2, size(grid, 2) - 1
      do i = 2, size(grid, 1) - 1
        grid(i, j) = (grid(i - 1, j) + grid(i + 1, j) + grid(i, j - 1) + grid(i, j + 1)) / 4
      end do
    end do
  end subroutine
end module

subroutine residual(cells, n, total)
  implicit none
  integer, intent(in) :: n
  real(8), intent(in) :: cells(n)
  real(8), intent(inout) :: total
  total = total + sum(cells)
end subroutine

program plate
  use solver
  implicit none
  real(8), save :: grid(300, 300) = 1, total = 0
  integer :: step
  do step = 1, 1200
    call relax(grid)
    call residual(grid, size(grid), total)
  end do
  print *, total
end program
