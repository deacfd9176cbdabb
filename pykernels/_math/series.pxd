# Written by fit.py. To change a coefficient, change the fit.
from pykernels._simd.simd cimport DOUBLE, fma, splat, vec


cdef inline vec exp_series(vec x) noexcept nogil:
    # e^x = 1 + x p(x), |x| <= ln2/2
    cdef vec p
    if DOUBLE:  # relative error 3.8e-18
        p = splat(2.5006286840445834e-08)
        p = fma(p, x, splat(2.763054606905473e-07))
        p = fma(p, x, splat(2.755756724315121e-06))
        p = fma(p, x, splat(2.4801492239947203e-05))
        p = fma(p, x, splat(0.00019841269527440952))
        p = fma(p, x, splat(0.001388888894449696))
        p = fma(p, x, splat(0.00833333333348504))
        p = fma(p, x, splat(0.04166666666652662))
        p = fma(p, x, splat(0.16666666666666427))
        p = fma(p, x, splat(0.5000000000000011))
        p = fma(p, x, splat(1.0))
    else:  # relative error 9.2e-08
        p = splat(0.008289837278425694)
        p = fma(p, x, splat(0.04189852997660637))
        p = fma(p, x, splat(0.16667647659778595))
        p = fma(p, x, splat(0.49999144673347473))
        p = fma(p, x, splat(0.9999997019767761))
    return p


cdef inline vec expm1_series(vec x) noexcept nogil:
    # e^x - 1 = x + x^2 p(x), |x| <= ln2/2
    cdef vec p
    if DOUBLE:  # relative error 1.9e-17
        p = splat(2.506201323259072e-08)
        p = fma(p, x, splat(2.762635267165714e-07))
        p = fma(p, x, splat(2.755738227380334e-06))
        p = fma(p, x, splat(2.4801504405992725e-05))
        p = fma(p, x, splat(0.0001984126974637859))
        p = fma(p, x, splat(0.0013888888932390468))
        p = fma(p, x, splat(0.00833333333337738))
        p = fma(p, x, splat(0.04166666666657364))
        p = fma(p, x, splat(0.16666666666666607))
        p = fma(p, x, splat(0.5000000000000006))
    else:  # relative error 1.4e-08
        p = splat(0.0013864263892173767)
        p = fma(p, x, splat(0.008366551250219345))
        p = fma(p, x, splat(0.04166750609874725))
        p = fma(p, x, splat(0.1666654348373413))
        p = fma(p, x, splat(0.4999999701976776))
    return p


cdef inline vec gauss_series(vec x) noexcept nogil:
    # e^(-x/2) = 1 + x p(x), |x| <= ln2
    cdef vec p
    if DOUBLE:  # relative error 3.8e-18
        p = splat(-1.2210100996311443e-11)
        p = fma(p, x, splat(2.6982955145561257e-10))
        p = fma(p, x, splat(-5.3823373521779705e-09))
        p = fma(p, x, splat(9.688082906229376e-08))
        p = fma(p, x, splat(-1.5500991818313244e-06))
        p = fma(p, x, splat(2.17013889757765e-05))
        p = fma(p, x, splat(-0.0002604166666714075))
        p = fma(p, x, splat(0.0026041666666579135))
        p = fma(p, x, splat(-0.020833333333333034))
        p = fma(p, x, splat(0.12500000000000028))
        p = fma(p, x, splat(-0.5))
    else:  # relative error 3.3e-09
        p = splat(2.1602623746730387e-05)
        p = fma(p, x, splat(-0.0002615343837533146))
        p = fma(p, x, splat(0.0026042633689939976))
        p = fma(p, x, splat(-0.020833145827054977))
        p = fma(p, x, splat(0.1249999850988388))
        p = fma(p, x, splat(-0.5))
    return p


cdef inline vec tanh_series(vec x) noexcept nogil:
    # tanh r = r + r x p(x), x = r^2, |r| <= ln2/4
    cdef vec p
    if DOUBLE:  # relative error 4.1e-18
        p = splat(0.0034446076744277174)
        p = fma(p, x, splat(-0.008857290169953935))
        p = fma(p, x, splat(0.021869370159233775))
        p = fma(p, x, splat(-0.05396825277453168))
        p = fma(p, x, splat(0.13333333332779362))
        p = fma(p, x, splat(-0.33333333333332477))
    else:  # relative error 5.5e-08
        p = splat(0.13110403716564178)
        p = fma(p, x, splat(-0.3333126902580261))
    return p


cdef inline vec log_series(vec x) noexcept nogil:
    # 2 atanh s = 2s + s x p(x), x = s^2, |s| <= 3 - sqrt8
    cdef vec p
    if DOUBLE:  # relative error 1.2e-18
        p = splat(0.14795582383293926)
        p = fma(p, x, splat(0.1531408990471454))
        p = fma(p, x, splat(0.18183562657258157))
        p = fma(p, x, splat(0.2222219860861195))
        p = fma(p, x, splat(0.28571428741997307))
        p = fma(p, x, splat(0.3999999999941674))
        p = fma(p, x, splat(0.6666666666666734))
    else:  # relative error 8.1e-10
        p = splat(0.2987079620361328)
        p = fma(p, x, splat(0.39977583289146423))
        p = fma(p, x, splat(0.6666677594184875))
    return p


cdef inline vec log1p_series(vec x) noexcept nogil:
    # 2 atanh s = 2s + s x p(x), x = s^2, |s| <= 1/3
    cdef vec p
    if DOUBLE:  # relative error 1.3e-18
        p = splat(0.17015901426608157)
        p = fma(p, x, splat(0.08341604672446885))
        p = fma(p, x, splat(0.12105725535956553))
        p = fma(p, x, splat(0.13301021788137535))
        p = fma(p, x, splat(0.15386556000758161))
        p = fma(p, x, splat(0.18181744124480118))
        p = fma(p, x, splat(0.2222222396346695))
        p = fma(p, x, splat(0.2857142854796876))
        p = fma(p, x, splat(0.40000000000156155))
        p = fma(p, x, splat(0.6666666666666631))
    else:  # relative error 4.6e-09
        p = splat(0.28026700019836426)
        p = fma(p, x, splat(0.27998629212379456))
        p = fma(p, x, splat(0.40021735429763794))
        p = fma(p, x, splat(0.6666641235351562))
    return p


cdef inline vec power_series(vec x) noexcept nogil:
    # atanh s = s + s x (rounded(1/3) + p(x)), x = s^2, |s| <= 3 - sqrt8
    cdef vec p
    if DOUBLE:  # relative error 5.7e-23
        p = splat(0.06017625217693488)
        p = fma(p, x, splat(0.05834246659236496))
        p = fma(p, x, splat(0.0666833985187641))
        p = fma(p, x, splat(0.07692272807157592))
        p = fma(p, x, splat(0.09090909537826108))
        p = fma(p, x, splat(0.1111111110765848))
        p = fma(p, x, splat(0.14285714285729356))
        p = fma(p, x, splat(0.19999999999999968))
        p = fma(p, x, splat(1.8739518493630533e-17))
    else:  # relative error 4.8e-12
        p = splat(0.11790359765291214)
        p = fma(p, x, splat(0.1426868885755539))
        p = fma(p, x, splat(0.20000167191028595))
        p = fma(p, x, splat(-1.5040374279351454e-08))
    return p


cdef inline vec gelu_ratio(vec x) noexcept nogil:
    # e^(-x^2/2) / Phi(-x) = 2 + x (rounded(sqrt(2 pi)) - p(x))
    cdef vec p, q
    if DOUBLE:  # relative error 2.1e-18
        p = splat(1.9999999999879496)
        p = fma(p, x, splat(58.714040492674805))
        p = fma(p, x, splat(845.5807655025228))
        p = fma(p, x, splat(7736.503683205933))
        p = fma(p, x, splat(49221.54183288864))
        p = fma(p, x, splat(225205.5084043987))
        p = fma(p, x, splat(741470.1976815342))
        p = fma(p, x, splat(1701460.7792886777))
        p = fma(p, x, splat(2493509.556754031))
        p = fma(p, x, splat(1815905.9943432133))
        q = x + splat(30.610334382395337)
        q = fma(q, x, splat(461.15474769977135))
        q = fma(q, x, splat(4443.716971269673))
        q = fma(q, x, splat(30103.41575774956))
        q = fma(q, x, splat(149188.37265244103))
        q = fma(q, x, splat(546960.0614700196))
        q = fma(q, x, splat(1466469.152521768))
        q = fma(q, x, splat(2763636.649772476))
        q = fma(q, x, splat(3335581.641536064))
        q = fma(q, x, splat(1993618.8688580217))
        p = p / q
    else:  # relative error 1.6e-08
        p = splat(1.9997044801712036)
        p = fma(p, x, splat(16.416851043701172))
        p = fma(p, x, splat(58.61335372924805))
        p = fma(p, x, splat(96.1910400390625))
        q = x + splat(9.455279350280762)
        q = fma(q, x, splat(41.27794647216797))
        q = fma(q, x, splat(96.02702331542969))
        q = fma(q, x, splat(105.60488891601562))
        p = p / q
    return p


cdef inline vec erf_ratio(vec x) noexcept nogil:
    # 1 - erf x = e^-(x + x p(x))
    cdef vec p, q
    if DOUBLE:  # relative error 6.7e-18
        p = splat(0.9998235948503037)
        p = fma(p, x, splat(27.532384364715238))
        p = fma(p, x, splat(267.91046654290443))
        p = fma(p, x, splat(1402.6199202804894))
        p = fma(p, x, splat(4505.225474070284))
        p = fma(p, x, splat(9162.638919600087))
        p = fma(p, x, splat(11325.533577769611))
        p = fma(p, x, splat(7196.470102833635))
        p = fma(p, x, splat(1084.8725418103852))
        q = x + splat(28.511832465079163)
        q = fma(q, x, splat(291.6944869204579))
        q = fma(q, x, splat(1600.0576838807028))
        q = fma(q, x, splat(5360.949952298586))
        q = fma(q, x, splat(11281.012539454656))
        q = fma(q, x, splat(14150.994952087054))
        q = fma(q, x, splat(8450.534197680632))
        p = p / q
    else:  # relative error 3.8e-08
        p = splat(4.065629400429316e-05)
        p = fma(p, x, splat(-0.00038059285725466907))
        p = fma(p, x, splat(0.0012504963669925928))
        p = fma(p, x, splat(0.00020759989274665713))
        p = fma(p, x, splat(-0.01932317577302456))
        p = fma(p, x, splat(0.10281496495008469))
        p = fma(p, x, splat(0.6366164088249207))
        p = fma(p, x, splat(0.1283792108297348))
    return p


cdef inline vec exp2_series(vec x) noexcept nogil:
    # 2^x = 1 + x p(x), |x| <= 0.505
    cdef vec p
    if DOUBLE:  # relative error 4.9e-18
        p = splat(4.4374209922049183e-10)
        p = fma(p, x, splat(7.073667856716719e-09))
        p = fma(p, x, splat(1.0178173735148262e-07))
        p = fma(p, x, splat(1.3215436475249766e-06))
        p = fma(p, x, splat(1.525273359138139e-05))
        p = fma(p, x, splat(0.0001540353045334008))
        p = fma(p, x, splat(0.00133335581465988))
        p = fma(p, x, splat(0.009618129107598657))
        p = fma(p, x, splat(0.05550410866482151))
        p = fma(p, x, splat(0.24022650695910114))
        p = fma(p, x, splat(0.6931471805599453))
    else:  # relative error 9.9e-08
        p = splat(0.0013255871599540114)
        p = fma(p, x, splat(0.009672562591731548))
        p = fma(p, x, splat(0.055507734417915344))
        p = fma(p, x, splat(0.2402222603559494))
        p = fma(p, x, splat(0.6931469440460205))
    return p


cdef inline vec gelu_exponent(vec x) noexcept nogil:
    # Phi(-x) = 2^(x p(x) - 1), with an absolute error; for float32 alone
    cdef vec p
    if DOUBLE:  # relative error 3.0e-07
        p = splat(-0.0005204483867750554)
        p = fma(p, x, splat(0.0073974754397361595))
        p = fma(p, x, splat(-0.0525612021592941))
        p = fma(p, x, splat(-0.45925469803917607))
        p = fma(p, x, splat(-1.1510913552381095))
    else:  # relative error 3.0e-07
        p = splat(-0.0005204405752010643)
        p = fma(p, x, splat(0.007397428620606661))
        p = fma(p, x, splat(-0.05256110802292824))
        p = fma(p, x, splat(-0.45925477147102356))
        p = fma(p, x, splat(-1.1510913372039795))
    return p
