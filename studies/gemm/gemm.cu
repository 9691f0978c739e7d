// C = A B in FP32 on the CUDA cores. Matrices are row-major, and their sizes are known at compile time.
//
// A block computes BM x BN of C, and walks along K in steps of BK through two shared-memory buffers. A thread keeps
// TM x TN sums in registers, as 4 x 4 patches that interleave with its neighbours', so that a warp's 16-byte reads
// of shared memory are contiguous. The next tile and the next fragments are loaded while the present ones are used.
// study.toml defines the parameters.

#include <cuda_pipeline_primitives.h>

constexpr int M = 4096, N = 4096, K = 4096;

constexpr int larger(int a, int b) { return a > b ? a : b; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }

constexpr int THREADS = (BM / TM) * (BN / TN);
constexpr int LANES_N = 32 / LANES_M;
constexpr int WARP_M = LANES_M * TM, WARP_N = LANES_N * TN;
constexpr int A_STRIDE = BM + 4;  // A is stored transposed, and the padding spreads those stores over the banks.
constexpr int A_FLOATS = BK * A_STRIDE, BUFFER_FLOATS = A_FLOATS + BK * BN;
constexpr int SHARED_BYTES = 2 * BUFFER_FLOATS * sizeof(float);
constexpr int A_PITCH = THREADS / (BK / 4), A_LOADS = larger(1, BM / A_PITCH);
constexpr int B_PITCH = THREADS / (BN / 4), B_LOADS = larger(1, BK / B_PITCH);

// Ask ptxas to fit as many blocks on a multiprocessor as leave each thread its sums and SPARE_REGISTERS more.
constexpr int BY_REGISTERS = 65536 / (THREADS * (TM * TN + SPARE_REGISTERS));
constexpr int BY_SHARED_MEMORY = 228 * 1024 / (SHARED_BYTES + 1024);
constexpr int RESIDENT_BLOCKS = larger(1, smaller(BY_REGISTERS, BY_SHARED_MEMORY));

static_assert(M % BM == 0 && N % BN == 0 && K % BK == 0, "whole tiles must cover the matrices");
static_assert(BM % WARP_M == 0 && BN % WARP_N == 0, "whole warps must tile the block");
static_assert(THREADS <= 1024 && SHARED_BYTES <= 227 * 1024, "the block must fit on a multiprocessor");
static_assert(TM % 4 == 0 && TN % 4 == 0 && BK % 4 == 0, "memory is read 16 bytes at a time");

// The host reads this from the cubin.
__device__ int gemm_launch[4] = {BM, BN, THREADS, SHARED_BYTES};

__device__ __forceinline__ float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ __forceinline__ void store4(float* to, float4 vector) { *reinterpret_cast<float4*>(to) = vector; }

template <int COUNT>
__device__ __forceinline__ void read_fragment(float (&fragment)[COUNT], const float* from, int stride) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
        const float4 vector = load4(from + i * stride);
        fragment[i] = vector.x, fragment[i + 1] = vector.y, fragment[i + 2] = vector.z, fragment[i + 3] = vector.w;
    }
}

__device__ __forceinline__ void add_outer_product(float (&sums)[TM][TN], const float (&a)[TM], const float (&b)[TN]) {
    constexpr int OUTER = ROWS_FIRST ? TM : TN, INNER = ROWS_FIRST ? TN : TM;
#pragma unroll
    for (int outer = 0; outer < OUTER; ++outer) {
#pragma unroll
        for (int step = 0; step < INNER; ++step) {
            // Turning round at each end lets every FMA reuse an operand of the one before.
            const int inner = SERPENTINE && outer % 2 ? INNER - 1 - step : step;
            const int i = ROWS_FIRST ? outer : inner, j = ROWS_FIRST ? inner : outer;
            sums[i][j] = fmaf(a[i], b[j], sums[i][j]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    gemm(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c) {
    extern __shared__ float4 shared_vectors[];
    float* const shared = reinterpret_cast<float*>(shared_vectors);

    // Consecutive blocks go down GROUP_M rows of tiles before they move right, and so share more of L2.
    const unsigned block = blockIdx.x, blocks_in_group = GROUP_M * (N / BN);
    const unsigned first_row = block / blocks_in_group * GROUP_M, rows = min(M / BM - first_row, GROUP_M);
    const unsigned block_row = (first_row + block % blocks_in_group % rows) * BM;
    const unsigned block_column = block % blocks_in_group / rows * BN;

    const unsigned thread = threadIdx.x, warp = thread / 32, lane = thread % 32;
    const int row = warp / (BN / WARP_N) * WARP_M + lane / LANES_N * 4;
    const int column = warp % (BN / WARP_N) * WARP_N + lane % LANES_N * 4;

    // Each thread copies one 16-byte column of a tile, at every A_PITCH-th or B_PITCH-th row.
    const int a_row = thread / (BK / 4), a_column = thread % (BK / 4) * 4;
    const int b_row = thread / (BN / 4), b_column = thread % (BN / 4) * 4;
    const bool copies_a = A_PITCH <= BM || a_row < BM, copies_b = B_PITCH <= BK || b_row < BK;
    const int a_slot = a_column * A_STRIDE + a_row, b_slot = A_FLOATS + b_row * BN + b_column;
    a += (block_row + a_row) * K + a_column;
    b += b_row * N + block_column + b_column;
    float4 a_staged[A_LOADS], b_staged[B_LOADS];

    const auto fetch_tile = [&](float* buffer) {
#pragma unroll
        for (int load = 0; load < A_LOADS && copies_a; ++load) a_staged[load] = load4(a + load * A_PITCH * K);
#pragma unroll
        for (int load = 0; load < B_LOADS && copies_b; ++load) {
            if (ASYNC_B) __pipeline_memcpy_async(buffer + b_slot + load * B_PITCH * BN, b + load * B_PITCH * N, 16);
            else b_staged[load] = load4(b + load * B_PITCH * N);
        }
        if (ASYNC_B) __pipeline_commit();
        a += BK;
        b += BK * N;
    };
    const auto land_tile = [&](float* buffer) {
#pragma unroll
        for (int load = 0; load < A_LOADS && copies_a; ++load) {
            float* to = buffer + a_slot + load * A_PITCH;
            to[0] = a_staged[load].x, to[A_STRIDE] = a_staged[load].y;
            to[2 * A_STRIDE] = a_staged[load].z, to[3 * A_STRIDE] = a_staged[load].w;
        }
#pragma unroll
        for (int load = 0; load < B_LOADS && copies_b && !ASYNC_B; ++load)
            store4(buffer + b_slot + load * B_PITCH * BN, b_staged[load]);
        if (ASYNC_B) __pipeline_wait_prior(0);
    };

    float sums[TM][TN] = {}, a_fragments[2][TM], b_fragments[2][TN];
    const auto read_fragments = [&](const float* buffer, int step) {
        read_fragment(a_fragments[step % 2], buffer + step * A_STRIDE + row, LANES_M);
        read_fragment(b_fragments[step % 2], buffer + A_FLOATS + step * BN + column, LANES_N);
    };

    fetch_tile(shared);
    land_tile(shared);
    __syncthreads();
    read_fragments(shared, 0);

    int present = 0;
#pragma unroll 1
    for (int tiles_left = K / BK - 1; tiles_left >= 0; --tiles_left) {
        const int next = BUFFER_FLOATS - present;
        if (tiles_left) fetch_tile(shared + next);
#pragma unroll
        for (int step = 0; step < BK - 1; ++step) {
            read_fragments(shared + present, step + 1);
            add_outer_product(sums, a_fragments[step % 2], b_fragments[step % 2]);
        }
        // The barrier comes one step early, so that the last product hides the next tile's first read.
        if (tiles_left) land_tile(shared + next);
        __syncthreads();
        read_fragments(shared + next, 0);
        add_outer_product(sums, a_fragments[1], b_fragments[1]);
        present = next;
    }

    c += (block_row + row) * N + block_column + column;
#pragma unroll
    for (int i = 0; i < TM; ++i) {
#pragma unroll
        for (int j = 0; j < TN; j += 4) {
            float* to = c + (i / 4 * 4 * LANES_M + i % 4) * N + j * LANES_N;
            store4(to, make_float4(sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]));
        }
    }
}
