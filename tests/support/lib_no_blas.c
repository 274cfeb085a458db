/* Preloaded into llama.cpp, this hides the BLAS back end of conda-forge's CPU build. GPU builds have none, and where
 * there is one it keeps a GPU from taking over the host's large batches and turns pipelining off. */
void *ggml_backend_blas_reg(void);

void *ggml_backend_blas_reg(void)
{
    return 0;
}
