delete from sales_trend where day = '$[yyyy-MM-dd-1]';

insert into sales_trend
select '$[yyyy-MM-dd-1]', sum(revenue)
from daily_sales
where day between '$[yyyy-MM-dd-7]' and '$[yyyy-MM-dd-1]';
