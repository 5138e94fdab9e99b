//! ropecheck.h in Rust. The header describes each field.

use std::ffi::{c_char, c_int, c_void};

pub const FLOAT32: i32 = 0;
pub const HALF: i32 = 0;

pub const UNSCALED: i32 = 0;
pub const LINEAR: i32 = 1;
pub const LLAMA3: i32 = 4;

pub const OK: c_int = 0;
pub const UNSUPPORTED: c_int = 1;

pub const IN_PLACE: c_int = 1;
pub const STRIDED: c_int = 8;

#[repr(C)]
pub struct Spec {
    pub head_dim: i32,
    pub rotary_dim: i32,
    pub rotary_offset: i32,
    pub pairing: i32,
    pub output_pairing: i32,
    pub direction: i32,
    pub scaling: i32,
    pub axis_count: i32,
    pub axes: *const i32,
    pub theta: f64,
    pub factor: f64,
    pub original_max_position: i64,
    pub seq_len: i64,
    pub attention_factor: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
    pub mscale: f64,
    pub mscale_all_dim: f64,
    pub truncate: i32,
    pub scaled_base: i32,
    pub low_freq_factor: f64,
    pub high_freq_factor: f64,
    pub short_factor: *const f64,
    pub long_factor: *const f64,
    pub short_mscale: f64,
    pub long_mscale: f64,
    pub fraction: f64,
}

#[repr(C)]
pub struct Tensor {
    pub input: *mut c_void,
    pub output: *mut c_void,
    pub heads: i64,
    pub token_stride: i64,
    pub head_stride: i64,
}

#[repr(C)]
pub struct Call {
    pub spec: *const Spec,
    pub dtype: i32,
    pub batch: i32,
    pub tokens: i64,
    pub positions: *const i64,
    pub q: Tensor,
    pub k: Tensor,
    pub cos: *const f32,
    pub sin: *const f32,
    pub config_json: *const c_char,
    pub message: [u8; 256],
}
