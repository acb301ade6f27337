//! Components of PAPI's that others here replace. They are listed so that their users learn which.

use super::Component;
use crate::Error;

pub static LIBMSR: Component = Component::new("libmsr", "Not offered", || {
    Err(Error::unavailable("libmsr is not offered", "use rapl for energy, and powercap for power caps"))
});

pub static VMWARE: Component = Component::new("vmware", "Not offered", || {
    Err(Error::unavailable("vmware is not offered", "use stealtime for the time that the host takes"))
});
