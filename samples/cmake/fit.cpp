/* Fits a parabola to points by least squares, on the GPU if there is one. It shows xmem from C++: a scope
 * that ends with its block, and failures as exceptions. */
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>
#include <xmem.h>

namespace {

using Parabola = std::array<double, 3>; /* the coefficients of 1, x and x * x */

class Scope {
  public:
    Scope() = default;
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() {
        xm_scope_end(scope);
    }

  private:
    XScope scope = xm_scope_begin();
};

void check(XStatus status) {
    if (status != XM_OK)
        throw std::runtime_error(xm_last_error());
}

Parabola fit(const std::vector<double> &xs, const std::vector<double> &ys) {
    std::vector<double> powers;
    for (double x : xs)
        powers.insert(powers.end(), {1, x, x * x});

    Scope scope;
    XMem *host = xm_pool(XM_CPU);
    std::array system{xm_from_host(host, XM_F64, XM_SHAPE(xs.size(), 3), powers.data()),
                      xm_from_host(host, XM_F64, XM_SHAPE(ys.size()), ys.data())};
    check(xm_flush(system.data(), system.size(), xm_pool(xm_gpu_count() > 0 ? 0 : XM_CPU)));

    Parabola fitted;
    check(xm_read(xm_lstsq(system[0], system[1]), fitted.data(), sizeof fitted));
    return fitted;
}

} // namespace

int main() try {
    const Parabola truth{2, -3, 0.5};
    std::vector<double> xs, ys;
    for (int x = -10; x <= 10; x++) {
        xs.push_back(x);
        ys.push_back(truth[0] + truth[1] * x + truth[2] * x * x);
    }
    Parabola fitted = fit(xs, ys);
    for (size_t i = 0; i < truth.size(); i++)
        if (!(std::abs(fitted[i] - truth[i]) < 1e-9))
            throw std::runtime_error("a coefficient is wrong");
    std::printf("The fit is right: y = %g %+g x %+g x^2.\n", fitted[0], fitted[1], fitted[2]);
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::fprintf(stderr, "fit: %s\n", error.what());
    return EXIT_FAILURE;
}
