// Checks and times builds of gemm.cu on 4096 x 4096 matrices, and prints a line of JSON for each.
//
//     nvcc -O2 -arch=sm_90 -o bench bench.cu
//     ./bench [--handshake] SECONDS CUBIN...

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CUDA(call) require(call, #call)

constexpr int SIZE = 4096, ELEMENTS = SIZE * SIZE;
// FP32 rounding comes to about 5e-6 by this measure, and TF32 to 1e-3.
constexpr double TOLERANCE = 3e-5;
constexpr int LAUNCHES_A_BATCH = 4;

void require(cudaError_t status, const char* call) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
    std::exit(1);
}

template <typename T>
T* allocate(size_t count) {
    void* memory;
    CUDA(cudaMalloc(&memory, count * sizeof(T)));
    return static_cast<T*>(memory);
}

// Uniform in [-1, 1), by the SplitMix64 hash. Zeros would draw less power than real data.
__global__ void fill(float* matrix, uint64_t offset) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    uint64_t bits = (offset + index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    matrix[index] = static_cast<float>(bits >> 40) / (1 << 23) - 1;
}

__global__ void multiply(const float* matrix, const double* vector, double* product) {
    const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    double sum = 0;
    for (int column = 0; column < SIZE; ++column) sum += matrix[row * SIZE + column] * vector[column];
    product[row] = sum;
}

// Freivalds' check in FP64: C x must equal A (B x). No entry of x is near zero, so every element of C counts.
class Problem {
public:
    float *a = allocate<float>(ELEMENTS), *b = allocate<float>(ELEMENTS), *c = allocate<float>(ELEMENTS);

    Problem() {
        fill<<<ELEMENTS / 256, 256>>>(a, 0);
        fill<<<ELEMENTS / 256, 256>>>(b, ELEMENTS);
        for (double& entry : probe) entry = (std::rand() % 2 ? 1 : -1) * (1 + std::rand() / double{RAND_MAX});
        expected = times(a, times(b, probe));
    }

    void poison() { CUDA(cudaMemset(c, 0xff, ELEMENTS * sizeof(float))); }

    bool is_solved() {
        const std::vector<double> got = times(c, probe);
        double squares = 0;
        for (double entry : expected) squares += entry * entry;
        const double allowed = TOLERANCE * std::sqrt(squares / SIZE);
        for (int row = 0; row < SIZE; ++row) {
            if (std::fabs(got[row] - expected[row]) < allowed) continue;
            std::fprintf(stderr, "row %d gives %.9g, and should give %.9g\n", row, got[row], expected[row]);
            return false;
        }
        return true;
    }

private:
    double *operand = allocate<double>(SIZE), *product = allocate<double>(SIZE);
    std::vector<double> probe = std::vector<double>(SIZE), expected;

    std::vector<double> times(const float* matrix, std::vector<double> vector) {
        CUDA(cudaMemcpy(operand, vector.data(), SIZE * sizeof(double), cudaMemcpyHostToDevice));
        multiply<<<SIZE / 32, 32>>>(matrix, operand, product);
        CUDA(cudaGetLastError());
        CUDA(cudaMemcpy(vector.data(), product, SIZE * sizeof(double), cudaMemcpyDeviceToHost));
        return vector;
    }
};

class Gemm {
public:
    explicit Gemm(const char* cubin) {
        CUDA(cudaLibraryLoadFromFile(&library, cubin, nullptr, nullptr, 0, nullptr, nullptr, 0));
        CUDA(cudaLibraryGetKernel(&kernel, library, "gemm"));
        void* global;
        size_t bytes;
        CUDA(cudaLibraryGetGlobal(&global, &bytes, library, "gemm_launch"));
        CUDA(cudaMemcpy(&shape, global, sizeof shape, cudaMemcpyDeviceToHost));
        CUDA(cudaFuncSetAttribute(function(), cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
    }
    ~Gemm() { CUDA(cudaLibraryUnload(library)); }

    void launch(Problem& problem) const {
        void* arguments[] = {&problem.a, &problem.b, &problem.c};
        const dim3 blocks(ELEMENTS / (shape.rows * shape.columns)), threads(shape.threads);
        CUDA(cudaLaunchKernel(function(), blocks, threads, arguments, shape.shared_bytes, nullptr));
    }

private:
    cudaLibrary_t library;
    cudaKernel_t kernel;
    struct { int rows, columns, threads, shared_bytes; } shape;

    const void* function() const { return reinterpret_cast<const void*>(kernel); }
};

// The milliseconds of each launch, over at least so many seconds of them back to back.
std::vector<float> time_launches(const Gemm& gemm, Problem& problem, double seconds) {
    cudaEvent_t events[LAUNCHES_A_BATCH + 1];
    for (cudaEvent_t& event : events) CUDA(cudaEventCreate(&event));
    std::vector<float> milliseconds;
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    do {
        CUDA(cudaEventRecord(events[0]));
        for (int i = 0; i < LAUNCHES_A_BATCH; ++i) {
            gemm.launch(problem);
            CUDA(cudaEventRecord(events[i + 1]));
        }
        CUDA(cudaEventSynchronize(events[LAUNCHES_A_BATCH]));
        for (int i = 0; i < LAUNCHES_A_BATCH; ++i)
            CUDA(cudaEventElapsedTime(&milliseconds.emplace_back(), events[i], events[i + 1]));
    } while (std::chrono::steady_clock::now() < end);
    for (cudaEvent_t event : events) CUDA(cudaEventDestroy(event));
    return milliseconds;
}

void report(const char* cubin, Problem& problem, double seconds, bool handshake) {
    const Gemm gemm(cubin);
    problem.poison();
    gemm.launch(problem);
    if (problem.is_solved()) {
        if (handshake) {
            std::puts("ready");
            std::getchar();
        }
        std::vector<float> times = time_launches(gemm, problem, seconds);
        std::sort(times.begin(), times.end());
        std::printf("{\"latency\": %.6f, \"runs\": %zu}\n", times[times.size() / 2], times.size());
    } else {
        std::puts("{\"accurate\": false}");
    }
}

int main(int argc, char** argv) {
    const bool handshake = argc > 1 && std::strcmp(argv[1], "--handshake") == 0;
    if (argc < 3 + handshake) {
        std::fputs("usage: bench [--handshake] SECONDS CUBIN...\n", stderr);
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    Problem problem;
    for (int i = 2 + handshake; i < argc; ++i) report(argv[i], problem, std::atof(argv[1 + handshake]), handshake);
}
