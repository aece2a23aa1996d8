// LinK on a GPU, in the terms of _phases.py. A thread owns one channel of one block and goes through the block's
// voxels in a fixed order, so a warp reads whole rows, there are no atomics, and results repeat bit for bit.
//
// link.py defines STORED, the features' type, and REAL, the type of all sums.
// It includes no header, so that compiling needs nothing but NVRTC.

typedef long long Index;

struct Half {
  unsigned short bits;
#ifdef __CUDA_ARCH__
  __device__ Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  Half(float value) : bits(float_to_half(value)) {}
  operator float() const { return half_to_float(bits); }
#endif
};

struct BFloat16 {
  unsigned short bits;
  __device__ BFloat16(float value) {  // to nearest, ties to even
    unsigned whole = __float_as_uint(value);
    bits = value != value ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

struct Complex {
  REAL re, im;
  __device__ Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  __device__ Complex operator*(REAL b) const { return {re * b, im * b}; }
  __device__ void operator+=(Complex b) { re += b.re, im += b.im; }
  __device__ Complex conj() const { return {re, -im}; }
};

// Every kernel's parameters end with these.
#define GEOMETRY                                                                                              \
  const Index *coords, const Index *order, const Index *starts, const Index *cells, const int *table,         \
      const REAL *cosines, const REAL *sines, const REAL *frequencies, Index blocks, Index channels, Index taps, \
      Index size, Index linear

#define FOR_EACH_LANE                                                                            \
  for (Index item = (Index)blockIdx.x * blockDim.x + threadIdx.x; item < blocks * channels;      \
       item += (Index)gridDim.x * blockDim.x)

#define THIS_LANE {coords, cells, cosines, sines, frequencies, channels, size, 2 + linear, item / channels, item % channels}

// One channel of one block.
struct Lane {
  const Index *coords, *cells;
  const REAL *cosines, *sines, *frequencies;
  Index channels, size, planes, block, channel;

  __device__ Index in_rows(Index row) const { return row * channels + channel; }
  __device__ Index in_sums(Index of_block, int plane) const { return in_rows(of_block * planes + plane); }
  __device__ Complex sum(const REAL *sums, Index of_block) const {
    return {sums[in_sums(of_block, 0)], sums[in_sums(of_block, 1)]};
  }
  __device__ Complex phase(Index row) const { return {cosines[in_rows(row)], sines[in_rows(row)]}; }
  __device__ Complex hop(Index tap) const { return phase(3 * size + tap); }
  __device__ Index cell(Index row, int axis) const { return coords[4 * row + 1 + axis]; }
  __device__ Index step(Index row, int axis) const { return cell(row, axis) - cells[4 * block + 1 + axis] * size; }
  __device__ Complex turn(Index row) const {
    return phase(step(row, 0)) * phase(size + step(row, 1)) * phase(2 * size + step(row, 2));
  }
  __device__ REAL theta(Index row) const {
    REAL total = 0;
    for (int axis = 0; axis < 3; ++axis) total += frequencies[in_rows(axis)] * (REAL)cell(row, axis);
    return total;
  }
};

struct Window {
  Complex mean;
  REAL moment, share;
};

// The block gather: the mean over the voxels of the neighbouring blocks.
__device__ Window gather(const Lane &lane, const REAL *sums, const int *table, const Index *starts, Index blocks, Index taps) {
  Complex total = {0, 0};
  REAL moment = 0;
  Index voxels = 0;
  for (Index tap = 0; tap < taps; ++tap) {
    Index neighbour = table[tap * blocks + lane.block];
    if (neighbour < 0) continue;
    total += lane.sum(sums, neighbour) * lane.hop(tap);
    if (lane.planes == 3) moment += sums[lane.in_sums(neighbour, 2)];
    voxels += starts[neighbour + 1] - starts[neighbour];
  }
  REAL share = 1 / (REAL)voxels;
  return {total * share, moment * share, share};
}

// Pre-aggregation. Given `shares`, it sums gradients: scaled by those, and with no theta in the third plane.
extern "C" __global__ void pool(REAL *__restrict__ sums, const STORED *values, const REAL *shares, GEOMETRY) {
  FOR_EACH_LANE {
    Lane lane = THIS_LANE;
    Complex total = {0, 0};
    REAL moment = 0, scale = shares ? shares[lane.block] : 1;
    for (Index place = starts[lane.block]; place < starts[lane.block + 1]; ++place) {
      Index row = order[place];
      REAL value = values[lane.in_rows(row)];
      total += lane.turn(row) * value;
      if (linear) moment += shares ? value : value * lane.theta(row);
    }
    sums[lane.in_sums(lane.block, 0)] = total.re * scale;
    sums[lane.in_sums(lane.block, 1)] = total.im * scale;
    if (linear) sums[lane.in_sums(lane.block, 2)] = moment * scale;
  }
}

extern "C" __global__ void expand(STORED *__restrict__ out, REAL *__restrict__ shares, const REAL *sums,
                                  const STORED *features, GEOMETRY) {
  FOR_EACH_LANE {
    Lane lane = THIS_LANE;
    Window window = gather(lane, sums, table, starts, blocks, taps);
    if (lane.channel == 0) shares[lane.block] = window.share;
    for (Index place = starts[lane.block]; place < starts[lane.block + 1]; ++place) {
      Index row = order[place];
      REAL value = (window.mean * lane.turn(row).conj()).re;
      if (linear) value += window.moment - (REAL)features[lane.in_rows(row)] * lane.theta(row);
      out[lane.in_rows(row)] = value;
    }
  }
}

// `grad_frequencies` is (blocks, 3, channels), for the caller to sum. A null `reverse` is `table` with its taps reversed.
extern "C" __global__ void expand_backward(STORED *__restrict__ grad_features, REAL *__restrict__ grad_frequencies,
                                           const REAL *grad_sums, const REAL *sums, const STORED *features,
                                           const STORED *grad, const int *reverse, const REAL *offsets, GEOMETRY) {
  FOR_EACH_LANE {
    Lane lane = THIS_LANE;
    Complex mean = gather(lane, sums, table, starts, blocks, taps).mean;
    Complex own = lane.sum(sums, lane.block), returned = {0, 0};
    REAL returned_moment = 0, slopes[3] = {0, 0, 0};
    for (Index tap = 0; tap < taps; ++tap) {
      Index reader = reverse ? reverse[tap * blocks + lane.block] : table[(taps - 1 - tap) * blocks + lane.block];
      if (reader < 0) continue;
      Complex term = lane.sum(grad_sums, reader) * lane.hop(tap).conj();
      returned += term;
      if (linear) returned_moment += grad_sums[lane.in_sums(reader, 2)];
      REAL grad_angle = (term * own.conj()).im;
      for (int axis = 0; axis < 3; ++axis) slopes[axis] += grad_angle * offsets[3 * (3 * size + tap) + axis];
    }
    for (Index place = starts[lane.block]; place < starts[lane.block + 1]; ++place) {
      Index row = order[place];
      REAL f = features[lane.in_rows(row)], g = grad[lane.in_rows(row)];
      Complex unturn = lane.turn(row).conj(), as_source = returned * unturn;
      REAL grad_f = as_source.re, grad_angle = f * as_source.im + g * (mean * unturn).im;
      for (int axis = 0; axis < 3; ++axis) slopes[axis] += grad_angle * (REAL)lane.step(row, axis);
      if (linear) {
        grad_f += (returned_moment - g) * lane.theta(row);
        for (int axis = 0; axis < 3; ++axis) slopes[axis] += (returned_moment - g) * f * (REAL)lane.cell(row, axis);
      }
      grad_features[lane.in_rows(row)] = grad_f;
    }
    for (int axis = 0; axis < 3; ++axis) grad_frequencies[lane.in_rows(3 * lane.block + axis)] = slopes[axis];
  }
}
