"""Mark each base as exon or not, or with labels of the user's own."""
