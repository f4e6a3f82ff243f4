#if PART==8
#define CUT 0
#endif
#include <cstdio>
#include <vector>
#include <algorithm>
#include <random>
#include "core/attention/cuda/rows.cu"
#include "core/attention/cuda/passes.cuh"
XStatus cuda_check(cudaError_t e, const char *w){ if(e){printf("ERR %s %s\n",w,cudaGetErrorString(e)); exit(1);} return XM_OK;}
#define CK(x) cuda_check(x,#x)
__global__ void fill(float*p,size_t n,unsigned seed){for(size_t i=blockIdx.x*256+threadIdx.x;i<n;i+=gridDim.x*256){uint64_t b=(i+seed*1000000007ull)*0x9e3779b97f4a7c15U;b=(b^b>>30)*0xbf58476d1ce4e5b9U;b=(b^b>>27)*0x94d049bb133111ebU;p[i]=((b>>40)/8388608.f-1)*1.73f;}}
__global__ void diff(const float*a,const float*b,size_t rows,int w,int64_t stride,double*o){double e=0,s=0;for(size_t i=blockIdx.x*256+threadIdx.x;i<rows*w;i+=gridDim.x*256){size_t j=i/w*stride+i%w;double d=a[j]-b[j];e+=d*d;s+=b[j]*b[j];}atomicAdd(o,e);atomicAdd(o+1,s);}
struct Case{int B,Tq,Tk,H,D;bool causal; Heads ref,h; float*buf[2][4]; size_t n; int T;
 Case(int B_,int Tq_,int Tk_,int H_,int D_,bool c):B(B_),Tq(Tq_),Tk(Tk_),H(H_),D(D_),causal(c){
  T=std::max(Tq,Tk); n=(size_t)B*T*H*D; float*qkv,*dO; CK(cudaMalloc(&qkv,12*n));CK(cudaMalloc(&dO,4*n)); fill<<<512,256>>>(qkv,3*n,1);fill<<<512,256>>>(dO,n,2);
  for(int s=0;s<2;s++){Heads&x=s?h:ref; x=Heads{H,B*H,Tq,Tk,D,c?Tk-Tq:Tk,1/sqrt(D)}; for(int i=0;i<4;i++){CK(cudaMalloc(&buf[s][i],12*n));cudaMemset(buf[s][i],0,12*n);}
   int64_t r=H*D; for(int i=0;i<3;i++){x.operand[Q+i]={(char*)(qkv+i*r),T*3*r,3*r,D};x.operand[D_Q+i]={(char*)(buf[s][0]+i*r),T*3*r,3*r,D};}
   x.operand[ATTENDED]={(char*)buf[s][1],T*r,r,D};x.operand[D_ATTENDED]={(char*)dO,T*r,r,D};
   x.operand[LOG_SUMS]={(char*)buf[s][2],H*Tq,1,Tq};x.operand[MEANS]={(char*)buf[s][3],H*Tq,1,Tq};}
  launch_rows<float>(Queue{},KERNEL_ATTENTION,ref);launch_rows<float>(Queue{},KERNEL_ATTENTION_GRADIENT,ref);CK(cudaDeviceSynchronize());}
 void prep(int pass){cudaMemset(buf[1][0],0,12*n);for(int i=1;i<4;i++)cudaMemcpy(buf[1][i],buf[0][i],4*n,cudaMemcpyDeviceToDevice); if(pass==0){cudaMemset(buf[1][1],0,4*n);cudaMemset(buf[1][2],0,4*n);} if(pass==1)cudaMemset(buf[1][3],0,4*n);}
 double err(int op){static double*o; if(!o)cudaMalloc(&o,16);cudaMemset(o,0,16); bool v=op==LOG_SUMS||op==MEANS; diff<<<64,256>>>((float*)h.operand[op].data,(float*)ref.operand[op].data,v?B*H*Tq:B*T,v?1:H*D,h.operand[op].row_stride,o);double r[2];CK(cudaMemcpy(r,o,16,cudaMemcpyDeviceToHost));return sqrt(r[0]/r[1]);}
};
std::vector<Case> cases; bool once;
template<class F> float timeit(F f){cudaEvent_t a,b;cudaEventCreate(&a);cudaEventCreate(&b);std::vector<float>t;for(int r=0;r<3;r++){f();cudaEventRecord(a);for(int i=0;i<10;i++)f();cudaEventRecord(b);CK(cudaEventSynchronize(b));float ms;cudaEventElapsedTime(&ms,a,b);t.push_back(ms*100);}std::sort(t.begin(),t.end());return t[1];}
template<int PASS,class P> __global__ __launch_bounds__(P::THREADS,P::BLOCKS) void kern(const __grid_constant__ Launch l){if constexpr(PASS==0)attend<P>(l,blockIdx.x); else if constexpr(PASS==1)differentiate_queries<P>(l,blockIdx.x); else differentiate_keys<P>(l,blockIdx.x);}
template<class P,class PK> __global__ __launch_bounds__(P::THREADS,P::BLOCKS) void both(const __grid_constant__ Launch l){ unsigned n=l.heads.all_heads,r=blockIdx.x/n,b=r/2*n+blockIdx.x%n; if(r&1)differentiate_queries<P,false>(l,b); else differentiate_keys<PK>(l,b);}
__global__ void prepass(const __grid_constant__ Launch l){ int row=blockIdx.x*64+threadIdx.x/4; float m=row_product<Strip<64,0,1,16>>(Matrix(l.heads,ATTENDED,blockIdx.y),Matrix(l.heads,D_ATTENDED,blockIdx.y),row); if(threadIdx.x%4==0)Matrix(l.heads,MEANS,blockIdx.y).data[row]=m;}
template<class P,class PK> void run2(const char*name){int sm=16*std::max(P::END,PK::END); CK(cudaFuncSetAttribute(both<P,PK>,cudaFuncAttributeMaxDynamicSharedMemorySize,sm)); printf("both %s",name);
 for(int i=0;i<2;i++){auto&c=cases[i];c.prep(1);unsigned nb=divided_up(c.Tq,P::BLOCK_ROWS); Launch l={c.h,(float)c.h.scale,(float)(c.h.scale*M_LOG2E),nb,(unsigned)c.h.all_heads};
 float t=timeit([&]{prepass<<<dim3(16,c.h.all_heads),256>>>(l);both<P,PK><<<2*nb*c.h.all_heads,P::THREADS,sm>>>(l);}); printf(" | %.1f (pre %.1f) %.0e %.0e",t,timeit([&]{prepass<<<dim3(16,c.h.all_heads),256>>>(l);}),c.err(D_Q),c.err(D_K));} puts("");}
template<int PASS,class P> void run(const char*name){
 void(*k)(Launch); k=kern<PASS,P>;
 int sm=16*(PASS==0?P::SECOND_AT:P::END); CK(cudaFuncSetAttribute(k,cudaFuncAttributeMaxDynamicSharedMemorySize,sm)); cudaFuncAttributes at;cudaFuncGetAttributes(&at,k);int occ;cudaOccupancyMaxActiveBlocksPerMultiprocessor(&occ,k,P::THREADS,sm);
 printf("%-24s r%3d l%3zu o%d",name,at.numRegs,at.localSizeBytes,occ); int ci=0;
 for(auto&c:cases){ c.prep(PASS); unsigned nb=divided_up(PASS==2?c.Tk:c.Tq,P::BLOCK_ROWS); Launch l={c.h,(float)c.h.scale,(float)(c.h.scale*M_LOG2E),nb,(unsigned)c.h.all_heads};
  auto f=[&]{k<<<nb*c.h.all_heads,P::THREADS,sm>>>(l);}; f(); CK(cudaDeviceSynchronize()); if(once)break;
  if(ci==0||ci>2)printf(" | %.0e %.0e",c.err(PASS==0?ATTENDED:PASS==1?D_Q:D_K),c.err(PASS==0?LOG_SUMS:PASS==1?MEANS:D_V));
  if(ci<3)printf(" | %6.1f",timeit(f)); if(ci==1){l.heads_in_a_band=50;printf(" band %6.1f",timeit(f));} ci++;}
 puts("");}
__global__ void peak(float*o){float s[8][4]={};float4 a={o[threadIdx.x],o[threadIdx.x+1],o[threadIdx.x+2],o[threadIdx.x+3]};float2 b={a.y*.3f,a.x*.7f};for(int i=0;i<1000;i++){UNROLLED(int j=0;j<8;j++)mma(s[j],a,b);}float t=0;UNROLLED(int j=0;j<8;j++)t+=s[j][0];if(t==1.2345f)*o=t;}
#define R(pass,W,EX,STACK,STEP,WARPS,TILE,REG,BL) run<pass,Plan<Strip<W,EX,STACK,STEP>,WARPS,TILE,REG,BL>>(#pass ":" #W " x" #EX " m" #STACK " s" #STEP " w" #WARPS " t" #TILE " g" #REG " b" #BL);
int main(int argc,char**){ once=argc>1; cases.emplace_back(4,1024,1024,12,64,true); if(!once){cases.emplace_back(4,1024,1024,25,64,true);cases.emplace_back(4,1024,1024,33,64,false);cases.emplace_back(2,137,301,3,36,true);
#if PART==0
 for(int w:{128,256,512}){float t=timeit([&]{peak<<<132,w>>>((float*)cases[0].h.operand[Q].data);});printf("mma.sync peak, %d threads: %.0f TF\n",w,132.*w/32*8000*2048/t/1e6);}
#endif
 }
#include "variants.h"
}
