// The kernels of kernels.jl, loop for loop, and their gradients by Enzyme. A library that is built from this file with
// Enzyme's plugin is a peer for ../reverse.jl.
#include <math.h>
#include <stdlib.h>

#define PARAMETERS const double *restrict x, const double *restrict data, long first, long second, long third
#define KERNEL(name) static inline __attribute__((always_inline)) double name(PARAMETERS)

KERNEL(pair_potential) {
    long n = first, m = second;
    double depth = x[3 * n], range = x[3 * n + 1], energy = 0;
    for (long i = 0; i < n; i++)
        for (long k = 0; k < m; k++) {
            long j = (long)data[i * m + k];
            double dx = x[3 * i] - x[3 * j], dy = x[3 * i + 1] - x[3 * j + 1], dz = x[3 * i + 2] - x[3 * j + 2];
            double square = dx * dx + dy * dy + dz * dz;
            if (square < 2.2) {
                double ratio = range * range / square, sixth = ratio * ratio * ratio;
                energy += 4 * depth * (sixth * sixth - sixth);
            }
        }
    return energy;
}

KERNEL(conjugate_gradients) {
    long n = first, m = second, steps = third, bytes = n * sizeof(double);
    double *u = malloc(bytes), *r = malloc(bytes), *p = malloc(bytes), *q = malloc(bytes), residual = 0, total = 0;
    for (long i = 0; i < n; i++) {
        u[i] = 0;
        r[i] = p[i] = x[n * m + i];
        residual += r[i] * r[i];
    }
    for (long t = 0; t < steps; t++) {
        double curvature = 0, next = 0;
        for (long i = 0; i < n; i++) {
            double row = 0;
            for (long k = i * m; k < (i + 1) * m; k++) row += x[k] * p[(long)data[k]];
            q[i] = row;
            curvature += p[i] * row;
        }
        double step = residual / curvature;
        for (long i = 0; i < n; i++) {
            u[i] += step * p[i];
            r[i] -= step * q[i];
            next += r[i] * r[i];
        }
        double weight = next / residual;
        residual = next;
        for (long i = 0; i < n; i++) p[i] = r[i] + weight * p[i];
    }
    for (long i = 0; i < n; i++) total += u[i] * u[i];
    free(u), free(r), free(p), free(q);
    return total;
}

KERNEL(monte_carlo) {
    long paths = first, steps = second;
    double start = x[0], strike = x[1], rate = x[2], volatility = x[3], skew = x[4], dt = 1.0 / steps, total = 0;
    for (long path = 0; path < paths; path++) {
        double price = start, mean = 0;
        for (long t = 0; t < steps; t++) {
            double local_volatility = volatility + skew * (price - start);
            price += price * (rate * dt + local_volatility * sqrt(dt) * data[path * steps + t]);
            mean += price * dt;
        }
        total += mean > strike ? mean - strike : 0;
    }
    return exp(-rate) * total / paths;
}

KERNEL(flux_limiter) {
    long n = first, steps = second;
    double *u = malloc(n * sizeof(double)), *flux = calloc(n, sizeof(double)), total = 0;
    for (long i = 0; i < n; i++) u[i] = x[i];
    for (long t = 0; t < steps; t++) {
        for (long i = 1; i < n - 1; i++) {
            double left = u[i] - u[i - 1], right = u[i + 1] - u[i];
            double slope = left * right <= 0 ? 0 : fabs(left) < fabs(right) ? left : right;
            double face = u[i] + 0.5 * slope;
            flux[i] = 0.5 * face * face;
        }
        for (long i = 2; i < n - 1; i++) u[i] -= 0.2 * (flux[i] - flux[i - 1]);
    }
    for (long i = 0; i < n; i++) total += u[i] * u[i];
    free(u), free(flux);
    return total;
}

extern int enzyme_dup, enzyme_const;
void __enzyme_autodiff(void *, ...);

// The value goes through memory, since a call of Enzyme would not return it.
#define GRADIENT(name)                                                                                      \
    static void store_##name(double *restrict value, PARAMETERS) {                                          \
        *value = name(x, data, first, second, third);                                                       \
    }                                                                                                       \
    double gradient_##name(double *restrict dx, PARAMETERS) {                                               \
        double value, seed = 1;                                                                             \
        __enzyme_autodiff((void *)store_##name, enzyme_dup, &value, &seed, enzyme_dup, x, dx, enzyme_const, \
                          data, first, second, third);                                                      \
        return value;                                                                                       \
    }

GRADIENT(pair_potential)
GRADIENT(conjugate_gradients)
GRADIENT(monte_carlo)
GRADIENT(flux_limiter)
