# Writes mclust_noise.json:  Rscript tests/reference/mclust_noise.R > tests/reference/mclust_noise.json
# mclust's EM with a uniform background, run to convergence on Old Faithful with added clutter.
# The model "V" sees only the first column. Each volume is larger than the range of its data.
suppressMessages(library(mclust))
set.seed(0)
clutter <- round(cbind(runif(40, 0, 7), runif(40, 30, 110)), 2)
X <- rbind(as.matrix(faithful), clutter)
weights <- c(0.4, 0.4)
means <- cbind(c(2, 55), c(4, 80))
variances <- c(0.25, 36)
control <- emControl(tol = c(1e-15, 1e-15), itmax = c(1e5, 1e4))

list_of <- function(x) paste0("[", paste(signif(x, 12), collapse = ","), "]")
object_of <- function(fields, gap) {
  paste0("{", paste0('"', names(fields), '": ', fields, collapse = gap), "}")
}

converged <- function(code) {
  single <- code == "V"
  volume <- if (single) 8 else 600
  # The start's covariances are equal and diagonal, so one E-step serves every model.
  variance <- list(
    d = 2, G = 2, sigmasq = variances[1], cholSigma = diag(sqrt(variances))
  )
  start <- list(
    pro = c(weights, 1 - sum(weights)), mean = if (single) means[1, ] else means,
    variance = variance, Vinv = 1 / volume
  )
  data <- if (single) X[, 1] else X
  z <- estep(data = data, modelName = if (single) "E" else "EEE", parameters = start)$z
  fit <- me(data = data, modelName = code, z = z, Vinv = 1 / volume, control = control)
  stopifnot(attr(fit, "returnCode") == 0)
  found <- fit$parameters
  fields <- list(
    volume = volume, log_likelihood = signif(fit$loglik, 14),
    weights = list_of(found$pro), means = list_of(found$mean),
    covariances = list_of(found$variance[[if (single) "sigmasq" else "sigma"]])
  )
  object_of(fields, ", ")
}

inputs <- list(clutter = t(clutter), weights = weights, means = means, variances = variances)
fits <- sapply(c("VVV", "EEE", "VVI", "V"), converged)
version <- paste0('"', packageVersion("mclust"), '"')
writeLines(object_of(c(mclust = version, lapply(inputs, list_of), fits), ",\n"))
