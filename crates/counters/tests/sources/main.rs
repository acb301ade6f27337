//! The sources that are read: on trees of files laid out as the kernel's are, and on the real thing where there is one.

mod appio;
mod energy;
mod machine;
mod pcp;
mod power9;
mod sensors;
mod traffic;
