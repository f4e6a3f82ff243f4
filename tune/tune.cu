#if PART==8
#define CUT 0
#endif
#include <cstdio>
#include <vector>
#include <algorithm>
#include <random>
#include "core/attention/cuda/rows.cu"
#include "core/attention/cuda/kernels.cuh"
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

template<class K> void info(const char*name,K k){cudaFuncAttributes at;cudaFuncGetAttributes(&at,k);printf("%-52s r%3d l%3zu",name,at.numRegs,at.localSizeBytes);}
template<class P> void fwd(const char*name){info(name,forward_kernel<P>);int ci=0;for(auto&c:cases){c.prep(0);auto f=[&]{launch_forward<P>(Queue{},c.h);};f();CK(cudaDeviceSynchronize());if(once)break;
 if(ci==0||ci>2)printf(" | %.0e %.0e",c.err(ATTENDED),c.err(LOG_SUMS)); if(ci++<3)printf(" | %6.1f",timeit(f));}puts("");}
template<class P,class PK> void bwd(const char*name){info(name,backward_kernel<P,PK>);int ci=0;for(auto&c:cases){c.prep(1);auto f=[&]{launch_backward<P,PK>(Queue{},c.h);};f();CK(cudaDeviceSynchronize());if(once)break;
 if(ci==0||ci>2)printf(" | %.0e %.0e %.0e",c.err(D_Q),c.err(D_K),c.err(D_V)); if(ci++<3)printf(" | %6.1f",timeit(f));}puts("");}
template<int W,int EX,int STACK,int STEP,int WARPS,int TILE,int REG,int BL> using P=Plan<Strip<W,EX,STACK,STEP>,REG,BL>;
#define F(...) fwd<__VA_ARGS__>("F " #__VA_ARGS__);
#define B(...) bwd<__VA_ARGS__>("B " #__VA_ARGS__);
int main(int argc,char**){ once=argc>1; int D=PART==4||PART==5?128:64; cases.emplace_back(4,1024,1024,12,D,true); if(!once){cases.emplace_back(4,1024,1024,25,D,true);cases.emplace_back(1,1024,1024,D==64?132:33,D,false);cases.emplace_back(2,137,301,3,D-28,true);}
#include "variants.h"
}
