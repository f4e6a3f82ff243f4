import shutil,os
for part in 3,6:
    d=f'tune/v{part}/core/attention/cuda'; os.makedirs(d,exist_ok=True)
    L=open('source/core/attention/cuda/passes.cuh').read().split('\n')
    if part==3:
        for i in [i for i,l in enumerate(L) if 'auto slopes' in l]: L[i],L[i-1]=L[i-1],L[i]
        s='\n'.join(L)
    else:
        s='\n'.join(L); a=s.index('        auto slopes = P::compare(v'); b=s.index('        P::gather(d_k')
        loop='UNROLLED (int i = 0; i < P::OWN_ROWS; i++) UNROLLED (int j = 0; j < P::OWN_COLUMNS; j++) '
        s=s[:a]+loop+'weights(i, j) = power_of_2(weights(i, j) - step.log_sums[P::column(j)]);\nP::gather(d_v, weights, step.b);auto slopes = P::compare(v, step.b);'+loop+'slopes(i, j) = weights(i, j) * (slopes(i, j) - step.means[P::column(j)]);\n'+s[b:]
    open(d+'/passes.cuh','w').write(s)
