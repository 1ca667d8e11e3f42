// Usage: armadillo_em FILE ROWS COLUMNS COMPONENTS full|diag ITERATIONS
// The last rows of FILE are the initial means. Prints the seconds per iteration, then the means.
// With no arguments, prints the version.
#include <armadillo>
#include <cstdio>
#include <string>

template <class Model, class Covariances>
int fit(const arma::mat &table, const Covariances &covariances, int components, int iterations) {
    const arma::mat data = table.head_cols(table.n_cols - components);
    const arma::mat means = table.tail_cols(components);
    const arma::rowvec weights(components, arma::fill::value(1.0 / components));
    Model model;
    arma::wall_clock clock;
    double min_seconds = arma::datum::inf;
    for (double total_seconds = 0; total_seconds < 0.2;) {
        model.set_params(means, covariances, weights);
        clock.tic();
        if (!model.learn(data, components, arma::eucl_dist, arma::keep_existing, 0, iterations,
                         1e-10, false))
            return 1;
        const double seconds = clock.toc();
        min_seconds = std::min(min_seconds, seconds);
        total_seconds += seconds;
    }
    std::printf("%.9g\n", min_seconds / iterations);
    for (double value : model.means) std::printf("%.17g\n", value);
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 7) return std::printf("%d.%d\n", ARMA_VERSION_MAJOR, ARMA_VERSION_MINOR) < 0;
    const int columns = std::stoi(argv[3]), components = std::stoi(argv[4]);
    const int iterations = std::stoi(argv[6]);
    arma::mat table;
    if (!table.load(argv[1], arma::raw_binary)) return 1;
    table.reshape(columns, std::stoi(argv[2]));
    if (std::string(argv[5]) == "diag") {
        const arma::mat ones(columns, components, arma::fill::ones);
        return fit<arma::gmm_diag>(table, ones, components, iterations);
    }
    arma::cube identities(columns, columns, components);
    identities.each_slice() = arma::eye(columns, columns);
    return fit<arma::gmm_full>(table, identities, components, iterations);
}
