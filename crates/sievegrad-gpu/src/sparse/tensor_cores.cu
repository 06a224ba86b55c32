// A 2:4 matrix times a dense one. HALF is "f16" or "bf16". The fragments' layouts are those of
// "Matrix Fragments for sparse mma.m16n8k32" in NVIDIA's PTX manual.
//
// A cube makes 128 x 128 of the result, and each of its eight warps 32 x 64 of that.

struct Sizes {
    unsigned rows, cols, width;
};

// Eight more than a tile, so that the rows which ldmatrix reads together fall in different banks.
constexpr unsigned PITCH = 136;

// The places of the two set bits in each of four groups, as two bits each.
__device__ unsigned places_in(unsigned mask) {
    unsigned places = 0;
#pragma unroll
    for (unsigned shift = 0; shift < 16; shift += 4) {
        unsigned bits = mask >> shift & 15;
        places |= ((__ffs(bits) - 1) | (31 - __clz(bits)) << 2) << shift;
    }
    return places;
}

// The 32 x 8 elements whose rows the lanes point at.
__device__ void load_dense(unsigned (&b)[4], const unsigned short *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"((unsigned)__cvta_generic_to_shared(row))
                 : "memory");
}

__device__ void multiply(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[4], unsigned places) {
    asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32." HALF "." HALF ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]),
                   "r"(places));
}

__device__ unsigned rounded(float low, float high) {
    unsigned pair;
    asm("cvt.rn." HALF "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// `values` and `out` are pairs of elements, and `x` is runs of eight.
extern "C" __global__ void __launch_bounds__(256)
sparse_mma(const unsigned short *mask, const unsigned *values, const uint4 *x, unsigned *out, Sizes sizes) {
    __shared__ __align__(16) unsigned short tiles[2][32 * PITCH];
    const unsigned unit = threadIdx.x, lane = unit % 32, quad = lane / 4, member = lane % 4;
    const unsigned first_row = blockIdx.x * 128 + unit / 64 * 32 + quad;
    const unsigned first_col = blockIdx.y * 128, own_col = unit / 32 % 2 * 64;

    uint4 staged[2];
    const auto fetch = [&](unsigned depth) {
        const unsigned col = first_col + unit % 16 * 8;
        for (unsigned n = 0; n < 2; n++) {
            const unsigned row = depth + n * 16 + unit / 16;
            staged[n] = col < sizes.width ? x[(row * sizes.width + col) / 8] : uint4{};
        }
    };

    float sums[2][8][4] = {};
    fetch(0);
    for (unsigned depth = 0; depth < sizes.cols; depth += 32) {
        // The tiles take turns, so that one barrier a step is enough.
        unsigned short *tile = tiles[depth / 32 % 2];
        for (unsigned n = 0; n < 2; n++) {
            *(uint4 *)&tile[(n * 16 + unit / 16) * PITCH + unit % 16 * 8] = staged[n];
        }
        __syncthreads();
        if (depth + 32 < sizes.cols) {
            fetch(depth + 32);
        }

        // Rows past the end repeat the last, and are not stored.
        unsigned a[2][4], places[2] = {};
#pragma unroll
        for (unsigned n = 0; n < 4; n++) {
            const unsigned row = min(first_row + 8 * n, sizes.rows - 1), lower = n % 2;
            const unsigned group = row * (sizes.cols / 4) + depth / 4;
            a[n / 2][lower] = values[group + member];
            a[n / 2][lower + 2] = values[group + member + 4];
            places[n / 2] |= places_in(mask[group / 4 + member % 2]) << 16 * lower;
        }
#pragma unroll
        for (unsigned j = 0; j < 8; j++) {
            unsigned b[4];
            load_dense(b, &tile[lane * PITCH + own_col + 8 * j]);
            multiply(sums[0][j], a[0], b, places[0]);
            multiply(sums[1][j], a[1], b, places[1]);
        }
    }

#pragma unroll
    for (unsigned n = 0; n < 4; n++) {
#pragma unroll
        for (unsigned j = 0; j < 8; j++) {
            const unsigned row = first_row + 8 * n, col = first_col + own_col + 8 * j + 2 * member;
            if (row < sizes.rows && col < sizes.width) {
                const float *pair = &sums[n / 2][j][n % 2 * 2];
                out[(row * sizes.width + col) / 2] = rounded(pair[0], pair[1]);
            }
        }
    }
}
