# Writes clust_combi.json: mclust's fit to example 4.1 of Baudry and others (2010), and its merges.
library(mclust)
data(Baudry_etal_2010_JCGS_examples)
X <- round(as.matrix(ex4.1)[seq(1, 600, 2), ], 3)
fit <- Mclust(X, G = 6, modelNames = "VVV", verbose = FALSE)
# The responsibilities that Mclust returns are one step away from its parameters.
fit$z <- predict(fit, X)$z
merged <- clustCombi(fit)
list_of <- function(x) paste0("[", paste(signif(x, 12), collapse = ","), "]")
fields <- list(
  X = t(X), weights = fit$parameters$pro, means = fit$parameters$mean,
  covariances = fit$parameters$variance$sigma,
  entropies = sapply(merged$combiz, function(z) -sum(z[z > 0] * log(z[z > 0]))),
  labels = unlist(merged$classification)
)
lines <- paste0('"', names(fields), '": ', sapply(fields, list_of), collapse = ",\n")
writeLines(c("{", lines, "}"), "clust_combi.json")
