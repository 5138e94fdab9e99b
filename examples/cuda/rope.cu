/* A CUDA kernel. ropecheck's pointers are to host memory, so the exported function copies.
 *
 *     nvcc -O2 -shared -Xcompiler -fPIC examples/cuda/rope.cu -o librope_cuda.so
 *     ropecheck run --model gpt-oss-20b --contract budget \
 *         --port ./librope_cuda.so:rope_cuda --header examples/cuda/rope.h \
 *         --args x,positions,inv_freq,mscale,tokens,heads,head_dim,rotary_dim,is_neox
 */
#include <cstdio>

#include "rope.h"

namespace {

constexpr int THREADS = 128;

/* A block for each token. Its threads share out the pairs of all its heads. */
__global__ void rotate(float *x, const int32_t *positions, const float *inv_freq, float mscale,
                       int heads, int head_dim, int pairs, bool is_neox) {
    int64_t token = blockIdx.x;
    for (int index = threadIdx.x; index < heads * pairs; index += blockDim.x) {
        int pair = index % pairs;
        float *head = x + (token * heads + index / pairs) * head_dim;
        int first = is_neox ? pair : 2 * pair;
        int second = is_neox ? pair + pairs : 2 * pair + 1;
        float angle = (float)positions[token] * inv_freq[pair];
        float c = cosf(angle) * mscale, s = sinf(angle) * mscale;
        float x0 = head[first], x1 = head[second];
        head[first] = x0 * c - x1 * s;
        head[second] = x0 * s + x1 * c;
    }
}

/* A copy on the device. The first error stays in `status`. */
template <typename T> struct OnDevice {
    T *data = nullptr;
    size_t bytes;

    OnDevice(const T *host, size_t count, cudaError_t &status) : bytes(count * sizeof(T)) {
        if (status == cudaSuccess) status = cudaMalloc(&data, bytes);
        if (status == cudaSuccess) status = cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice);
    }
    ~OnDevice() { cudaFree(data); }
};

}  // namespace

int rope_cuda(float *x, const int32_t *positions, const float *inv_freq, float mscale, int tokens,
              int heads, int head_dim, int rotary_dim, bool is_neox) {
    cudaError_t status = cudaSuccess;
    OnDevice<float> device_x(x, (size_t)tokens * heads * head_dim, status);
    OnDevice<int32_t> device_positions(positions, tokens, status);
    OnDevice<float> device_inv_freq(inv_freq, rotary_dim / 2, status);
    if (status == cudaSuccess) {
        rotate<<<tokens, THREADS>>>(device_x.data, device_positions.data, device_inv_freq.data,
                                    mscale, heads, head_dim, rotary_dim / 2, is_neox);
        status = cudaGetLastError();
    }
    if (status == cudaSuccess)
        status = cudaMemcpy(x, device_x.data, device_x.bytes, cudaMemcpyDeviceToHost);
    if (status != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(status));
    return status;
}
