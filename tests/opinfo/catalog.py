"""Which entries of the OpInfo database are run, and which of them are one operator.

Names are OpInfo's, with `F.` for `nn.functional.`. A name stands for all variants of that name. Names that are joined
by `=` are aliases or thin wrappers of the first, and count once.
"""

FAMILIES = {
    "arithmetic": """
        abs add=__radd__ addcdiv addcmul ceil clamp clamp_max clamp_min copysign deg2rad div=true_divide=__rdiv__
        float_power floor floor_divide fmax fmin fmod frac gcd heaviside lcm ldexp lerp maximum minimum mul=__rmul__
        nan_to_num neg nextafter positive pow=__rpow__ rad2deg reciprocal remainder=__rmod__ round rsqrt sgn sign sqrt
        square sub=rsub=__rsub__ trunc
    """,
    "logic": """
        bitwise_and=__rand__ bitwise_left_shift bitwise_not bitwise_or=__ror__ bitwise_right_shift bitwise_xor=__rxor__
        bucketize eq ge gt isclose isfinite isin isinf isnan isneginf isposinf isreal le logical_and logical_not
        logical_or logical_xor lt masked_fill ne searchsorted signbit where
    """,
    "transcendental": """
        acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1 hypot lgamma log log10 log1p log2
        logaddexp logaddexp2 logit sin sinc sinh tan tanh xlogy
    """,
    "special": """
        digamma frexp i0=special.modified_bessel_i0 igamma igammac mvlgamma polygamma=special.polygamma
        special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1 special.chebyshev_polynomial_t
        special.chebyshev_polynomial_u special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.entr
        special.erfcx special.hermite_polynomial_h special.hermite_polynomial_he special.i0e
        special.i1=special.modified_bessel_i1 special.i1e special.laguerre_polynomial_l special.legendre_polynomial_p
        special.log_ndtr special.modified_bessel_k0 special.modified_bessel_k1 special.ndtr special.ndtri
        special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1 special.spherical_bessel_j0 special.xlog1py
        special.zeta
    """,
    "complex numbers": "angle complex conj_physical polar",
    "matmuls": """
        addbmm addmm addmv addr baddbmm bmm einsum F.bilinear F.linear inner kron matmul mm mv outer tensordot
    """,
    "convolutions and attention": """
        F.conv1d F.conv2d F.conv3d F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d
        F.scaled_dot_product_attention
    """,
    "indexing": """
        __getitem__ F.embedding F.one_hot gather index_add index_copy index_fill index_put index_reduce index_select
        scatter scatter_add scatter_reduce select_scatter slice_scatter take take_along_dim
    """,
    "selection and order": "argsort argwhere masked_scatter masked_select nonzero sort topk tril_indices triu_indices",
    "small matrices": "linalg.det linalg.inv linalg.solve",
    "activations": """
        F.celu F.elu F.gelu F.glu F.hardshrink F.hardsigmoid F.hardswish F.hardtanh F.leaky_relu F.logsigmoid F.mish
        F.prelu F.relu F.relu6 F.selu F.silu F.softplus F.softshrink F.softsign F.tanhshrink F.threshold sigmoid
    """,
    "copies": """
        block_diag cartesian_prod cat clone column_stack contiguous diag diag_embed diagflat dstack hstack stack
        to=byte=char=double=float=half=int=long=short vstack
    """,
    "factories": """
        arange empty empty_like eye fill full full_like linspace logspace new_empty new_full new_ones new_zeros ones
        ones_like scalar_tensor zeros zeros_like
    """,
    "reductions": """
        all amax amin aminmax any argmax argmin count_nonzero cumsum dist dot linalg.vecdot linalg.vector_norm
        logsumexp max mean min nanmean nansum prod std std_mean sum sum_to_size trace var var_mean vdot
    """,
    "differences and integrals": "cumulative_trapezoid diff trapezoid=trapz",
    "norms": """
        F.batch_norm F.cosine_similarity F.group_norm F.instance_norm F.layer_norm F.local_response_norm F.normalize
        F.pairwise_distance F.rms_norm F.softmin cdist linalg.matrix_norm linalg.norm log_softmax norm renorm softmax
    """,
    "losses": """
        F.binary_cross_entropy F.binary_cross_entropy_with_logits F.cosine_embedding_loss F.cross_entropy
        F.hinge_embedding_loss F.huber_loss F.kl_div F.l1_loss F.margin_ranking_loss F.mse_loss F.multi_margin_loss
        F.multilabel_soft_margin_loss F.nll_loss F.poisson_nll_loss F.smooth_l1_loss F.soft_margin_loss
        F.triplet_margin_loss
    """,
    "shuffles": """
        cross=linalg.cross F.channel_shuffle F.pixel_shuffle F.pixel_unshuffle fft.fftshift fft.ifftshift flip fliplr
        flipud repeat repeat_interleave roll rot90 tile tril triu
    """,
    "windows": """
        F.adaptive_avg_pool1d F.adaptive_avg_pool2d F.adaptive_avg_pool3d F.adaptive_max_pool1d F.adaptive_max_pool2d
        F.adaptive_max_pool3d F.avg_pool1d F.avg_pool2d F.avg_pool3d F.grid_sample F.interpolate F.max_pool1d
        F.max_pool2d F.max_pool3d F.pad=constant_pad_nd F.unfold
    """,
    "views": """
        atleast_1d atleast_2d atleast_3d broadcast_tensors chunk conj diagonal=linalg.diagonal dsplit
        expand=broadcast_to=expand_as flatten hsplit imag meshgrid movedim narrow permute ravel real reshape=reshape_as
        select slice split=split_with_sizes squeeze tensor_split transpose=t=T=mT unbind unflatten unfold unsqueeze
        view=view_as view_as_complex view_as_real vsplit
    """,
}

#: Each operator's names in the database, by the first of them.
OPERATORS = {names[0]: names for text in FAMILIES.values() for names in (word.split("=") for word in text.split())}
NAMES = {name for names in OPERATORS.values() for name in names}
VIEWS = set(FAMILIES["views"].replace("=", " ").split())
FACTORIES = set(FAMILIES["factories"].split())

#: The contents of their results are undefined.
UNFILLED = {"empty", "empty_like", "new_empty"}

#: They write to arguments without being an in-place form.
WRITERS = {"F.batch_norm", "F.instance_norm", "F.embedding"}

#: Their thousands of samples need a kernel each, and would take as long as all others. A full run makes one call in so
#: many, and they do not count.
THINNED = {
    "F.max_pool1d": 16,
    "F.max_pool2d": 24,
    "F.max_pool3d": 24,
    "linalg.norm": 4,
    "logspace": 8,
    "searchsorted": 4,
}
