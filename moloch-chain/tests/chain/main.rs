//! The library as its users meet it: a real chain in a temporary directory, through the public API alone.

mod basics;
mod fixture;
mod queries;
mod writing;
