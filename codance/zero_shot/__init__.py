"""MultiDance-Zero (Xu et al., "Do You Guys Want to Dance"), on a frozen Stable Diffusion and its OpenPose ControlNet.

No weights are trained. Text embeddings are fitted to one scene, and then any dance is rendered frame by frame.

Read the modules in this order:

    scene, settings         what the user gives
    model_files, networks   Stable Diffusion, ControlNet, and a DDIM step with classifier-free guidance
    cutout, compose         stage 1: people are cut out and pasted on the background, which makes the reference
    inversion               stage 2: pose-aware DDIM inversion of the reference
    null_text               stage 2: null-text optimisation, so that guided sampling retraces that inversion
    generalisable           stage 3: generalisable embeddings, fitted to the reference and to variants of it
    fitting, fitted         the loop over timesteps that runs stages 2 and 3, and the file that holds its result
    consistency, sampling   stage 4: consistency guidance, and the sampling loop that applies it
    pipeline, job           the Python API, and the work of `codance zero-shot`

Shapes: B is a batch of pictures, [H, W] the canvas in pixels and [C, h, w] its latent. L is the length of the text in
tokens and D their width. V is the number of variants. A pair of embeddings, [2, L, D], is (uncond, cond).
"""
