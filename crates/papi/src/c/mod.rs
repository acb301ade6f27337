//! The functions of `papi.h`.

#![allow(non_snake_case)]

mod describing;
mod measuring;
mod setting_up;

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

pub(crate) use describing::*;
pub(crate) use measuring::*;
pub(crate) use setting_up::*;

use crate::Result;
use crate::constants::*;

/// A caller's pointer: null, or to as many values as the function's manual page asks for.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T> Pointer<T> {
    /// For passing a local variable to another function of the API.
    pub(crate) fn to(place: &mut T) -> Self {
        Self(place)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn cast<U>(self) -> Pointer<U> {
        Pointer(self.0.cast())
    }

    #[inline]
    pub(crate) fn slice<'a>(self, length: usize) -> Result<&'a mut [T]> {
        // SAFETY: the caller keeps the values for the length of the call, and no two slices are held at once.
        if self.is_null() { Err(EINVAL) } else { Ok(unsafe { std::slice::from_raw_parts_mut(self.0, length) }) }
    }

    pub(crate) fn place<'a>(self) -> Option<&'a mut T> {
        self.slice(1).ok()?.first_mut()
    }

    pub(crate) fn set(self, value: T) -> Result {
        self.place().map(|place| *place = value).ok_or(EINVAL)
    }

    pub(crate) fn get(self) -> Result<T>
    where
        T: Copy,
    {
        self.place().copied().ok_or(EINVAL)
    }
}

/// A caller's C string, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub(crate) fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    #[inline]
    fn bytes<'a>(self) -> Result<&'a [u8]> {
        // SAFETY: the caller keeps the string for the length of the call.
        if self.0.is_null() { Err(EINVAL) } else { Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes()) }
    }

    fn get<'a>(self) -> Result<Cow<'a, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

/// What a function's body gives when it succeeds.
trait Status {
    fn status(self) -> i32;
}

impl Status for () {
    fn status(self) -> i32 {
        OK
    }
}

impl Status for i32 {
    fn status(self) -> i32 {
        self
    }
}

impl Status for usize {
    fn status(self) -> i32 {
        self as i32
    }
}

/// Functions that return a number or one of PAPI's errors. They may unwind, as an overflow handler that throws does.
macro_rules! api {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C-unwind" fn $name($($parameter: $type),*) -> i32 {
            $crate::library::call(|| $body.map(super::Status::status))
        }
    )*};
}

use api;

/// The result of another function of the API.
fn checked(status: i32) -> Result<i32> {
    if status < 0 { Err(status) } else { Ok(status) }
}
