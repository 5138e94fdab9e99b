// Rotates x, [tokens, heads, head_dim], in place. Each invocation turns one pair.

struct Parameters {
    offset: i32,  // the position of the first token
    heads: u32,
    head_dim: u32,
    pairs: u32,
    is_neox: u32,
    theta: f32,
}

@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<uniform> p: Parameters;

const GROUP_SIZE = 64u;

@compute @workgroup_size(GROUP_SIZE)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let index = id.y * groups.x * GROUP_SIZE + id.x;
    let pair = index % p.pairs;
    let head = index / p.pairs;  // counted through all the tokens
    let start = head * p.head_dim;
    if start >= arrayLength(&x) {
        return;
    }
    let position = p.offset + i32(head / p.heads);
    let angle = f32(position) * pow(p.theta, -f32(pair) / f32(p.pairs));
    let first = start + select(2u * pair, pair, p.is_neox != 0u);
    let second = first + select(1u, p.pairs, p.is_neox != 0u);
    let x0 = x[first];
    let x1 = x[second];
    x[first] = x0 * cos(angle) - x1 * sin(angle);
    x[second] = x0 * sin(angle) + x1 * cos(angle);
}
