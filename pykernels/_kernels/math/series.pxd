# Written by tools/fit-series.py. To change a coefficient, change the fit.
from pykernels._kernels.simd.simd cimport DOUBLE, fma, splat, vec


cdef struct Ratio:
    vec top
    vec bottom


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


cdef inline Ratio gelu_ratio(vec x) noexcept nogil:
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
    else:  # relative error 1.6e-08
        p = splat(1.9997044801712036)
        p = fma(p, x, splat(16.416851043701172))
        p = fma(p, x, splat(58.61335372924805))
        p = fma(p, x, splat(96.1910400390625))
        q = x + splat(9.455279350280762)
        q = fma(q, x, splat(41.27794647216797))
        q = fma(q, x, splat(96.02702331542969))
        q = fma(q, x, splat(105.60488891601562))
    return Ratio(p, q)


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


cdef inline Ratio erfc_ratio(vec x) noexcept nogil:
    # e^(-x^2) / erfc x = 1 + x (rounded(sqrt pi) - p(x))
    cdef vec p, q
    if DOUBLE:  # relative error 2.4e-18
        p = splat(0.9999999999939685)
        p = fma(p, x, splat(20.75934661649681))
        p = fma(p, x, splat(211.40878176660362))
        p = fma(p, x, splat(1367.7474174650542))
        p = fma(p, x, splat(6153.294577755015))
        p = fma(p, x, splat(19907.71937836358))
        p = fma(p, x, splat(46347.38783676659))
        p = fma(p, x, splat(75204.16087428878))
        p = fma(p, x, splat(77932.53772931939))
        p = fma(p, x, splat(40131.79609897631))
        q = x + splat(21.645573541060248)
        q = fma(q, x, splat(230.5916719151016))
        q = fma(q, x, splat(1571.217736557752))
        q = fma(q, x, splat(7526.567218700706))
        q = fma(q, x, splat(26375.82355953806))
        q = fma(q, x, splat(68377.87574280576))
        q = fma(q, x, splat(129634.66515291439))
        q = fma(q, x, splat(172749.52378215824))
        q = fma(q, x, splat(147433.03084709216))
        q = fma(q, x, splat(62309.22765288329))
    else:  # relative error 1.5e-08
        p = splat(0.9998538494110107)
        p = fma(p, x, splat(5.805621147155762))
        p = fma(p, x, splat(14.658594131469727))
        p = fma(p, x, splat(17.01201057434082))
        q = x + splat(6.687288284301758)
        q = fma(q, x, splat(20.645448684692383))
        q = fma(q, x, splat(33.96390151977539))
        q = fma(q, x, splat(26.413137435913086))
    return Ratio(p, q)


cdef inline vec exp_step_series(vec x) noexcept nogil:
    # 31/32 e^x = 31/32 + x p(x), |x| <= ln2/64; for float32 alone
    cdef vec p
    if DOUBLE:  # relative error 5.3e-08
        p = splat(0.48437614040593724)
        p = fma(p, x, splat(0.9687642295987974))
    else:  # relative error 5.3e-08
        p = splat(0.4843764305114746)
        p = fma(p, x, splat(0.9687642455101013))
    return p


cdef inline vec decay_step_series(vec x) noexcept nogil:
    # 31/32 e^-x = 31/32 + x p(x), |x| <= ln2/64; for float32 alone
    cdef vec p
    if DOUBLE:  # relative error 5.3e-08
        p = splat(0.48437614040593724)
        p = fma(p, x, splat(-0.9687642295987974))
    else:  # relative error 5.3e-08
        p = splat(0.4843764305114746)
        p = fma(p, x, splat(-0.9687642455101013))
    return p


cdef inline vec log_step_series(vec x) noexcept nogil:
    # ln(1 + x) = x + x^2 p(x), -1/64 <= x <= 1/32; for float32 alone
    cdef vec p
    if DOUBLE:  # relative error 8.0e-09
        p = splat(-0.24395280106704265)
        p = fma(p, x, splat(0.3333659072862752))
        p = fma(p, x, splat(-0.5000012259672053))
    else:  # relative error 8.1e-09
        p = splat(-0.24389366805553436)
        p = fma(p, x, splat(0.3333651125431061))
        p = fma(p, x, splat(-0.5000012516975403))
    return p


cdef inline vec sin_series(vec x) noexcept nogil:
    # sin r = r + r x p(x), x = r^2, |r| <= 1.57
    cdef vec p
    if DOUBLE:  # relative error 3.0e-19
        p = splat(2.721427627441687e-15)
        p = fma(p, x, splat(-7.643020077553504e-13))
        p = fma(p, x, splat(1.6058941026001135e-10))
        p = fma(p, x, splat(-2.5052106904802234e-08))
        p = fma(p, x, splat(2.7557319211572354e-06))
        p = fma(p, x, splat(-0.00019841269841212487))
        p = fma(p, x, splat(0.008333333333333207))
        p = fma(p, x, splat(-0.16666666666666666))
    else:  # relative error 7.6e-09
        p = splat(2.600730113044847e-06)
        p = fma(p, x, splat(-0.00019807289936579764))
        p = fma(p, x, splat(0.008333033882081509))
        p = fma(p, x, splat(-0.16666658222675323))
    return p


cdef inline vec cot_series(vec x) noexcept nogil:
    # r cot r = 1 + x p(x), x = r^2, |r| <= pi/4
    cdef vec p
    if DOUBLE:  # relative error 6.0e-18
        p = splat(-3.1033807864960233e-09)
        p = fma(p, x, splat(-2.102577041478963e-08))
        p = fma(p, x, splat(-2.2014899250294018e-07))
        p = fma(p, x, splat(-2.1640076235118677e-06))
        p = fma(p, x, splat(-2.1377907602686747e-05))
        p = fma(p, x, splat(-0.00021164019376755306))
        p = fma(p, x, splat(-0.002116402118067937))
        p = fma(p, x, splat(-0.022222222222146027))
        p = fma(p, x, splat(-0.33333333333333454))
    else:  # relative error 7.3e-09
        p = splat(-0.0002493593783583492)
        p = fma(p, x, splat(-0.0020950620528310537))
        p = fma(p, x, splat(-0.022226907312870026))
        p = fma(p, x, splat(-0.33333301544189453))
    return p


cdef inline vec arcsin_series(vec x) noexcept nogil:
    # arcsin r = r + r x p(x), x = r^2, |r| <= 0.5
    cdef vec p
    if DOUBLE:  # relative error 1.5e-17
        p = splat(0.03191264122296464)
        p = fma(p, x, splat(-0.016224873724539634))
        p = fma(p, x, splat(0.019528715646989974))
        p = fma(p, x, splat(0.0065277881254655005))
        p = fma(p, x, splat(0.01216926098523907))
        p = fma(p, x, splat(0.013885226848578697))
        p = fma(p, x, splat(0.017359705770439906))
        p = fma(p, x, splat(0.02237175797271663))
        p = fma(p, x, splat(0.030381959140782667))
        p = fma(p, x, splat(0.04464285682821751))
        p = fma(p, x, splat(0.07500000000337174))
        p = fma(p, x, splat(0.16666666666665408))
    else:  # relative error 4.8e-09
        p = splat(0.042157094925642014)
        p = fma(p, x, splat(0.02418546751141548))
        p = fma(p, x, splat(0.045469023287296295))
        p = fma(p, x, splat(0.0749531015753746))
        p = fma(p, x, splat(0.16666752099990845))
    return p


cdef inline vec arctan_series(vec x) noexcept nogil:
    # arctan r = r + r x p(x), x = r^2, |r| <= 1
    cdef vec p
    if DOUBLE:  # relative error 4.6e-18
        p = splat(1.321717605256602e-05)
        p = fma(p, x, splat(-0.00015208021534666088))
        p = fma(p, x, splat(0.0008309403994591348))
        p = fma(p, x, splat(-0.0028838093900215318))
        p = fma(p, x, splat(0.007194285010508914))
        p = fma(p, x, splat(-0.01389732447450055))
        p = fma(p, x, splat(0.021981292219095287))
        p = fma(p, x, splat(-0.029900840554958688))
        p = fma(p, x, splat(0.03663991871432714))
        p = fma(p, x, splat(-0.042190759929771636))
        p = fma(p, x, splat(0.04722280561418559))
        p = fma(p, x, splat(-0.05253505428572952))
        p = fma(p, x, splat(0.05880524627470238))
        p = fma(p, x, splat(-0.0666640347077581))
        p = fma(p, x, splat(0.07692279759363184))
        p = fma(p, x, splat(-0.09090906995222578))
        p = fma(p, x, splat(0.11111111006516325))
        p = fma(p, x, splat(-0.14285714282554496))
        p = fma(p, x, splat(0.1999999999995103))
        p = fma(p, x, splat(-0.33333333333333065))
    else:  # relative error 1.7e-08
        p = splat(0.0029203600715845823)
        p = fma(p, x, splat(-0.016366520896553993))
        p = fma(p, x, splat(0.04320942610502243))
        p = fma(p, x, splat(-0.07551993429660797))
        p = fma(p, x, splat(0.1066589280962944))
        p = fma(p, x, splat(-0.14211024343967438))
        p = fma(p, x, splat(0.19993768632411957))
        p = fma(p, x, splat(-0.33333152532577515))
    return p


cdef inline vec sinh_series(vec x) noexcept nogil:
    # sinh r = r + r x p(x), x = r^2, |r| <= 0.347
    cdef vec p
    if DOUBLE:  # relative error 2.7e-19
        p = splat(2.5109201224587353e-08)
        p = fma(p, x, splat(2.7557243736342633e-06))
        p = fma(p, x, splat(0.00019841269886603763))
        p = fma(p, x, splat(0.008333333333321435))
        p = fma(p, x, splat(0.16666666666666677))
    else:  # relative error 1.3e-08
        p = splat(0.00836655218154192)
        p = fma(p, x, splat(0.1666654348373413))
    return p


cdef inline vec cosh_series(vec x) noexcept nogil:
    # cosh r = 1 + x p(x), x = r^2, |r| <= ln2/2
    cdef vec p
    if DOUBLE:  # relative error 3.6e-18
        p = splat(2.763161070840075e-07)
        p = fma(p, x, splat(2.4801488973781836e-05))
        p = fma(p, x, splat(0.0013888888948012676))
        p = fma(p, x, splat(0.04166666666651124))
        p = fma(p, x, splat(0.5000000000000013))
    else:  # relative error 1.1e-10
        p = splat(0.0013936113100498915)
        p = fma(p, x, splat(0.04166645184159279))
        p = fma(p, x, splat(0.5))
    return p
