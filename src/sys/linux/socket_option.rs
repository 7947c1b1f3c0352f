//! Sets the socket options that no crate has a function for.

#![allow(unsafe_code, reason = "neither nix nor socket2 wraps these options")]

use std::io;
use std::os::fd::AsRawFd;
use std::ptr;

use nix::errno::Errno;
use nix::libc::{self, c_int, socklen_t};

pub fn set_option<T>(
    socket: &impl AsRawFd,
    level: c_int,
    name: c_int,
    value: &T,
) -> io::Result<()> {
    let (pointer, len) = (ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: the pointer and the length are those of `value`, which the kernel only reads.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) })?;
    Ok(())
}
